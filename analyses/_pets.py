"""Cats and dogs in all four forms, for the script and the notebook."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from models.cats_and_dogs import ANIMALS, CENTRES, SPREADS
from tableball import NoPosterior
from tableball.forms import CannotAnswer, Parametric, Table

LIMIT = 3
COLOURS = {"cat": "#0072b2", "dog": "#d55e00"}

PETS = Parametric.mixture(
    Table([1, 1], animal=ANIMALS),
    {
        animal: Parametric(x=stats.norm(x, spread), y=stats.norm(y, spread))
        for animal, (x, y), spread in zip(ANIMALS, CENTRES, SPREADS, strict=True)
    },
)


def four_forms(width, draws, seed):
    """Return the truth in each form: its mode, cells of this width, one normal, and draws."""
    edges = -LIMIT + width * np.arange(np.ceil(2 * LIMIT / width - 1e-9) + 1)
    return {
        "point": PETS.sum_out("animal").to_point(),
        "table": PETS.to_table(edges, rule="centre"),
        "one normal": PETS.to_normal(),
        "draws": PETS.to_sampler().run(draws, seed),
    }


def answers(forms, box):
    """Yield each form's name, then its P(box) and its P(cat given box), or why it has none."""
    questions = (lambda form: form.prob(box), lambda form: form.condition(box).prob(animal="cat"))
    for name, form in {"truth": PETS, **forms}.items():
        yield name, *(_answer(question, form) for question in questions)


def _answer(question, form):
    try:
        return str(question(form))
    except (CannotAnswer, NoPosterior) as refusal:
        return f"cannot answer: {refusal}"


def draw(forms, boxes):
    """Draw each form over the contours of the truth, with the boxes."""
    figure, panels = plt.subplots(
        1, 4, figsize=(10, 3.3), sharex=True, sharey=True, layout="constrained"
    )
    point, table, normal, draws = forms.values()
    fine = np.linspace(-LIMIT, LIMIT, 121)

    panels[0].plot(point["x"], point["y"], "o", color="black", markersize=5)
    cells = _shade(panels[1], table)
    _shade(panels[2], normal.to_table(fine, rule="centre"))
    for animal, colour in COLOURS.items():
        some = draws.condition(animal=animal)
        size = np.clip(4000 / len(draws), 0.5, 12)
        panels[3].scatter(some["x"], some["y"], size, colour, linewidths=0, label=animal)
    legend = panels[3].legend(loc="lower right", handletextpad=0, frameon=True, fontsize=9)
    for handle in legend.legend_handles:
        handle.set_sizes([20])

    truth = _plane(PETS.to_table(fine, rule="centre"))
    titles = [
        "Point: the mode",
        f"Table: {cells:,} cells",
        "Parametric: one normal",
        f"Sampler: {len(draws):,} draws",
    ]
    for axes, title in zip(panels, titles, strict=True):
        axes.contour(
            truth.indexes["x"].mid, truth.indexes["y"].mid, truth, 5, colors="0.35", linewidths=0.5
        )
        for box in boxes:
            x, y = box["x"], box["y"]
            outline = plt.Rectangle((x.start, y.start), x.stop - x.start, y.stop - y.start)
            axes.add_patch(outline).set(fill=False, edgecolor="black", linewidth=1.2, zorder=3)
        axes.set(xlim=(-LIMIT, LIMIT), ylim=(-LIMIT, LIMIT), aspect="equal", xlabel="x")
        axes.set_title(title, fontweight="normal")
    panels[0].set_ylabel("y")
    return figure


def _plane(table):
    """Return the probabilities with y down the rows and x along them."""
    return table.sum_out(*set(table.names) - {"x", "y"}).probabilities.transpose("y", "x")


def _shade(axes, table):
    plane = _plane(table)
    x, y = plane.indexes["x"], plane.indexes["y"]
    extent = x[0].left, x[-1].right, y[0].left, y[-1].right
    axes.imshow(
        plane,
        cmap="Greens",
        origin="lower",
        extent=extent,
        interpolation="nearest",
        vmax=1.3 * plane.max(),
    )
    return plane.size
