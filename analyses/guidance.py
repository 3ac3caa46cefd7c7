"""Guidance.

A generator makes x from N(0, 1), and a condition asks for x near 2. Guidance at scale t draws from
prior × likelihood^t. A larger scale comes closer to the target, and pays for it in variety.
"""

import matplotlib.pyplot as plt
import numpy as np

import tableball as tb
from analyses._reporting import begin, compare, save, say
from models import guidance

TARGET = 2
SCALES = (1, 3)
X = np.linspace(-1, 3, 81)


def score(post):
    """Return the slope of the log density at X. Second-order differences are exact for a normal."""
    return np.gradient(np.log(post["x"].pdf(X)), X, edge_order=2)


begin(__doc__)
model = guidance.model(TARGET)
prior = tb.solve(model, power=0)
guided = compare(guidance, {f"t = {t}": {"target": TARGET, "scale": t} for t in (*SCALES, 30)})
plot = guided.plot(prior, kind="ridge")
plot.get_target("x", {}).axvline(TARGET, color="#d55e00", linestyle="--", linewidth=1)
save(plot, "guidance", "Guidance towards x = 2: exact curves over MCMC draws")

figure, panels = plt.subplots(1, len(SCALES), figsize=(8.5, 3.2), sharey=True)
gaps = []
for axes, t in zip(panels, SCALES, strict=True):
    post, pull = tb.solve(model, power=t), t * (TARGET - X)
    gaps.append(np.abs(score(post) - score(prior) - pull).max())
    axes.axhline(0, color="0.8", linewidth=0.8)
    axes.plot(X, score(prior), "--", label="prior")
    axes.plot(X, pull, "-.", label="t × likelihood")
    axes.plot(X, score(post), color="black", label="posterior: their sum")
    mode = post["x"].mean()
    axes.plot(mode, 0, "o", color="black", label="its mode")
    axes.set(title=f"t = {t}", xlabel="x", xticks=range(-1, 4))
panels[0].set_ylabel("score, d log p / dx")
figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
save(figure, "guidance_scores", "The mode lies where the two pulls cancel")
say(
    "A diffusion model follows the score, the slope of the log density, in which the product "
    "becomes a sum. The score of the exact posterior at power t differs from the prior's plus t "
    f"times the likelihood's by at most {max(gaps):.0e}."
)
