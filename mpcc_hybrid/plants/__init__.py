"""Simulated benchmark systems."""
