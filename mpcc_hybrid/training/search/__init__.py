"""The choice among starts, structures and families."""
