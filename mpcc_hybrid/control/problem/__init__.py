"""The statement of an optimal control problem, which knows nothing of its solvers."""
