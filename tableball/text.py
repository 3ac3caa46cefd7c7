"""Numbers as they are printed."""


def percent(probability: float) -> str:
    """Format a probability, keeping 0% and 100% for what is zero or one to rounding error."""
    if 1e-12 < probability < 1e-4:
        return "<0.01%"
    if 1e-12 < 1 - probability < 1e-4:
        return ">99.99%"
    digits = 2 if probability < 0.1 else 3 if probability < 0.999 else 4
    return f"{100 * round(probability, 10) + 0.0:.{digits}g}%"
