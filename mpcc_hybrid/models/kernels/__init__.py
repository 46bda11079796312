"""Compiled loops that serve every family: simulation, derivatives and the fit of an initial state."""
