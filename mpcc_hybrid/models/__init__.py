"""Model families, their simulation, their Pyomo blocks and the model file."""
