"""A Pyomo model read into the standard form on which every solver works."""
