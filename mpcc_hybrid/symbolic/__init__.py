"""Expression graphs: to and from Pyomo, and to machine code."""
