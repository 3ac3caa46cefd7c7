"""The weekend.

It may rain on Saturday and, independently, on Sunday. The best guess for each day says nothing of
the chance that it rains at all.
"""

import pymc as pm
from scipy import stats

WEATHER = ["dry", "rain"]


def model(saturday=0.6, sunday=0.3):
    """Model each day's weather, given its chance of rain."""
    with pm.Model(coords={"weather": WEATHER}) as weekend:
        for day, rain in {"saturday": saturday, "sunday": sunday}.items():
            pm.Categorical(day, p=pm.Data(f"{day}_forecast", [1 - rain, rain], dims="weather"))
    return weekend


def closed_form(saturday=0.6, sunday=0.3):
    """Return the two forecasts."""
    return {"saturday": stats.bernoulli(saturday), "sunday": stats.bernoulli(sunday)}
