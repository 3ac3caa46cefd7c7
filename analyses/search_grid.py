"""The search grid.

A wreck lies in one of four cells, and a pass over the right one finds it nine times in ten. We
always search the likeliest cell. Each miss moves belief to the others, and so says where to go.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter

import tableball as tb
from analyses._reporting import begin, compare, save, say
from models import search_beacon, search_grid
from models.search_grid import CELLS

PASSES = 3


def chances(post):
    """Return the probability that the wreck is in each cell."""
    return post["wreck"].pmf(np.arange(len(CELLS)))


def draw_maps(steps):
    """Draw the grid at each step, with the cell to search next outlined."""
    figure, panels = plt.subplots(1, len(steps), figsize=(9, 2.5), gridspec_kw={"wspace": 0.12})
    for axes, (label, post) in zip(panels, steps.items(), strict=True):
        grid = chances(post).reshape(2, 2)
        image = axes.imshow(grid, cmap="Blues", vmin=0, vmax=0.6)
        for cell, ((row, column), chance) in zip(CELLS, np.ndenumerate(grid), strict=True):
            ink = "white" if chance > 0.35 else "black"
            axes.text(column, row, f"{cell}\n{chance:.1%}", color=ink, ha="center", va="center")
            if chance == grid.max():
                outline = plt.Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
                axes.add_patch(outline).set(color="#e69f00", linewidth=3)
        axes.set_title(label, fontweight="normal")
        axes.set_axis_off()
    figure.colorbar(image, ax=panels, shrink=0.8, format=PercentFormatter(1), label="P(wreck)")
    return figure


begin(__doc__)
post = prior = tb.solve(search_grid.model(), power=0)
misses, steps = (), {}
for _ in range(PASSES):
    misses += (CELLS[chances(post).argmax()],)
    post = tb.solve(search_grid.model(misses))
    steps[f"missed {', '.join(misses)}"] = {"misses": misses}

search = compare(search_grid, steps)
maps = draw_maps({"prior": prior, **search.exact})
save(maps, "search_maps", "The map after each miss, with the next cell to search outlined")
save(search.plot(prior, kind="ridge"), "search_grid", "The search: exact bars, MCMC dots")

trusting = tb.solve(search_beacon.model(misses=("A",), dead=0.0))
say(
    "A wrong likelihood gives a wrong map. If we trust a beacon to be heard 77% of the time, one "
    f"silent pass drops A to {chances(trusting)[0]:.1%}. But if the beacon is dead with "
    "probability 1/2, silence counts against the beacon as well as against A."
)
steps = {"silent once": {"misses": ("A",)}, "silent twice": {"misses": ("A", "A")}}
plot = compare(search_beacon, steps).plot(tb.solve(search_beacon.model(), power=0), kind="ridge")
save(plot, "search_beacon", "Listening over A for a beacon that may be dead: exact bars, MCMC dots")
