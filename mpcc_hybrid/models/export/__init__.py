"""A model for other tools: Pyomo, CasADi, C and python-control."""
