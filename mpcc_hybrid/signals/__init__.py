"""Logged signals: the Dataset, file readers, scaling, metrics and time plots."""
