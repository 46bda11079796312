"""Kalman filters, k-step prediction and the scoring of a model."""
