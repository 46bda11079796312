"""The controller as plain C, and as a co-simulation unit around that."""
