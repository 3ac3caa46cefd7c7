"""The solver: a planner, and one module for each way to remove a variable."""
