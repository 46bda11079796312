"""The fit of a `Process`: its structure by an information criterion, one output at a time."""
