"""Fitting models to data: objectives, trainers, multi-start and selection."""
