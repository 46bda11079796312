"""One file for each family, and the parts that several of them share."""
