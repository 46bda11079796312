"""Local solutions: reformulations on an NLP solver, and certificates of stationarity."""
