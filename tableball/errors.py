"""The exceptions."""


class NoExactSolution(Exception):
    """No exact route exists, or its accuracy or memory budget cannot be met."""


class NoPosterior(ValueError):
    """The data are impossible under the model, or the posterior is improper."""
