"""The solvers of an OCP, each behind the same small interface."""
