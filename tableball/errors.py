"""The exceptions."""


class NoExactSolution(Exception):
    """No exact route exists, or its accuracy or memory budget cannot be met."""


class NoPosterior(ValueError):
    """The data are impossible under the model, or the posterior is improper."""


class DivergentCorner(NoExactSolution):
    """The posterior has an ordinary mode, but its mass grows without limit far from it.

    A sampler that stays near the mode still gives useful draws, so this is not `NoPosterior`.
    """
