"""The log as training sees it: its samples, its windows, and what can be told from it before a fit."""
