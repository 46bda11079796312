"""Global solutions by branch and bound, on HiGHS and SCIP."""
