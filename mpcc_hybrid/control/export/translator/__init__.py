"""From the subset of Python in which the core is written to C99, for one workspace."""
