"""What follows from a solution: multipliers, sensitivities, and the cause of infeasibility."""
