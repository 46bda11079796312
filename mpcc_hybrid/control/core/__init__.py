"""The `sqp` solver: sequential quadratic programming that knows the kinks of a model."""
