"""Leave-one-out cross-validation, from the evidence with and without each observation."""
