"""Diagnostics of a model, as plots and as one HTML page."""
