"""The steps of `read`: a file to named columns, cells to numbers and stamps, and rows to evenly sampled runs."""
