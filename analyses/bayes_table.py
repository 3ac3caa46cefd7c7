"""Bayes' table.

A ball is thrown on a table, and we do not see where it stops. More are thrown, and of each we
hear only whether it stopped to the left of the first. That is enough to find it.
"""

import numpy as np

import tableball as tb
from analyses._reporting import SEED, begin, compare, save, say
from models import bayes_table

BALLS = 100
FELT = "#e3efe6"

begin(__doc__)
rng = np.random.default_rng(SEED)
first_ball, balls = rng.uniform(size=2), rng.uniform(size=(BALLS, 2))
theta = first_ball[0]
is_left = balls[:, 0] < theta

say("Counted: all that matters is how many of the balls stopped to the left.")
counts = {n: int(is_left[:n].sum()) for n in (1, 3, 10, 30, BALLS)}
steps = {f"{left} of {n} left": {"balls": n, "left": left} for n, left in counts.items()}
counted = compare(bayes_table, steps)

post = tb.solve(bayes_table.model(balls=0, left=0))
for left in is_left:
    post = post.update({"balls": 1, "left": int(left)})
say(
    f"Thrown: updating ball by ball ends at the same mean, {post['theta'].mean():.6f}, "
    f"and sd, {post['theta'].std():.6f}. The first ball is really at {theta:.3f}."
)

plot = counted.plot(kind="ridge", figure_kwargs={"figsize": (7.5, 6.5)})
beliefs = plot.get_target("theta", {})
beliefs.set(xlim=(0, 1), xlabel="theta, the first ball's distance from the left edge")

top, bottom = beliefs.get_subplotspec().subgridspec(2, 1, height_ratios=[3, 5])
beliefs.set_subplotspec(bottom)
table = beliefs.figure.add_subplot(top, facecolor=FELT)
table.set(xlim=(0, 1), ylim=(-0.04, 1.04), xticks=[], yticks=[])
table.spines[:].set(visible=True, color="#6b4a2b", linewidth=3)
table.scatter(*first_ball, s=110, color="#d55e00", zorder=3, label="the unseen ball")
table.scatter(*balls[is_left].T, color="0.2", label="to its left")
table.scatter(*balls[~is_left].T, color="white", edgecolor="0.2", label="to its right")
table.legend(loc="center right", bbox_to_anchor=(0, 0.5), handletextpad=0)
for axes in (table, beliefs):
    axes.axvline(theta, color="#d55e00", linestyle="--", linewidth=1)
save(plot, "bayes_table", "Bayes' table: exact curves over MCMC draws")
