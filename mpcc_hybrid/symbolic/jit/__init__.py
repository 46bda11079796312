"""Graphs as machine code, and what Numba loops need in order to call it."""
