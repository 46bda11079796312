"""Pyomo models without pairs, for any solver that Pyomo knows."""
