"""Rare events: discarding against steering.

Discarding pays for every draw that misses, so its cost grows as one over the probability. Steering
uses a score for how near a draw is, and its cost grows only as the square of the log.
"""

import matplotlib.pyplot as plt
import numpy as np
from rich.table import Table
from scipy import stats

import tableball as tb
from analyses._reporting import SEED, begin, console, save, say
from models import pump_failures
from tableball.forms import Forecast, OverBudget, Sampler

DIMENSIONS = 20
CHANCES = 10.0 ** -np.arange(2, 11, 2)
ERROR = 0.1  # relative, at which the costs are compared


def distance(noise):
    """Stand in for a generator: say how far each draw lands from a target."""
    return {"distance": np.linalg.norm(noise - 1, axis=1)}


def radius(chance):
    """Return the distance within which a draw lands with this probability."""
    return np.sqrt(stats.ncx2.ppf(chance, DIMENSIONS, DIMENSIONS))


def draw_costs(steered):
    """Draw the calls that each method needs for the same error."""
    figure, axes = plt.subplots(figsize=(5.5, 3.3), layout="constrained")
    costs = {
        "discarding": (1 - CHANCES) / CHANCES / ERROR**2,
        "steering": [x.calls * (x.error / x.value / ERROR) ** 2 for x in steered],
    }
    for (method, calls), colour in zip(costs.items(), ("#d55e00", "#0072b2"), strict=True):
        axes.loglog(CHANCES, calls, "o-", color=colour)
        end = CHANCES[-1], calls[-1]
        axes.annotate(method, end, (8, 0), textcoords="offset points", color=colour, va="center")
    axes.set(xlabel="probability of the event", ylabel="calls", xlim=(3e-2, 1e-12), xticks=CHANCES)
    axes.minorticks_off()
    return figure


begin(__doc__)
say(
    f"At 2 s a call, with a condition that 80% of draws meet, {Forecast(100, 0.8, 2)}. "
    f"If 1 in 10,000 meets it, {Forecast(100, 1e-4, 2)}."
)
generator = Sampler.from_noise(distance, DIMENSIONS)
try:
    near = generator.condition(distance=slice(0, radius(1e-8)))
    near.sample(100, max_calls=1_000_000, random_seed=SEED)
except OverBudget as stop:
    say(f"So discarding stops at a budget. For a 1-in-100-million event, {stop}.")

table = Table("truth", "steering", "discarding, with as many calls", show_lines=True)
steered = []
for chance in CHANCES:
    guided = generator.steer(lambda draws: -draws["distance"], -radius(chance), random_seed=SEED)
    steered.append(guided.probability)
    plain = generator.prob(
        distance=slice(0, radius(chance)), draws=steered[-1].calls, random_seed=SEED
    )
    table.add_row(f"{chance:.0e}", str(steered[-1]), str(plain))
console.print(
    f"The chance of landing near a target in {DIMENSIONS} dimensions:", table, "", sep="\n"
)

model = pump_failures.model()
post = tb.solve(model)
rates = pump_failures.closed_form().values()  # gammas of one scale, so their shapes add
total = stats.gamma(sum(rate.args[0] for rate in rates), scale=next(iter(rates)).kwds["scale"])
table = Table("failures a year", "closed form", "Posterior.prob", show_lines=True)
for limit in (6, 9, 12):
    estimate = post.prob(sum(model.free_RVs) > limit, random_seed=SEED)
    table.add_row(f"over {limit}", f"{total.sf(limit):.4g}", str(estimate))
console.print("A posterior steers by itself. The total rate of five pumps:", table, "", sep="\n")
save(draw_costs(steered), "rare_events", f"Calls to estimate a probability to {ERROR:.0%}")
