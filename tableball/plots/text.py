"""Text for figures."""


def literal(text: object) -> str:
    """Return `text` so that matplotlib prints it as it is, dollar signs included."""
    return str(text).replace("$", r"\$")


def percent(probability: float) -> str:
    """Format a probability, keeping 0% and 100% for what is zero or one to rounding error."""
    if 1e-12 < probability < 0.001:
        return "<0.1%"
    if 1e-12 < 1 - probability < 0.001:
        return ">99.9%"
    return f"{probability:.1%}"
