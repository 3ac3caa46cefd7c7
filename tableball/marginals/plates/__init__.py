"""The marginals of expressions of a plate's variables, for all the groups at once."""
