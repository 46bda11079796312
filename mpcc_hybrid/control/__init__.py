"""The optimal control problem, its solvers and the receding-horizon loop."""
