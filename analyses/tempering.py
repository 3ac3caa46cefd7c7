"""Tempering, and two paths from prior to posterior.

Raise the likelihood to a power t. At 0 the evidence is ignored, at 1 it counts once, and above 1
it is counted again. We follow the patient who has a migraine, glaucoma or hypertension.
"""

import numpy as np
from scipy import stats

import tableball as tb
from analyses._reporting import begin, console, destination, number_table, save, say
from models import diagnosis
from models.diagnosis import DISEASES, LIKELIHOOD, PRIOR


def tempered(test, power):
    """Return prior × likelihood^power, normalised."""
    joint = PRIOR * np.power(LIKELIHOOD[test], power)
    return joint / joint.sum()


def print_beliefs(rows):
    """Print each belief and its entropy, as the formula gives them and as a path's step does."""
    table = number_table(["", "by"], [*DISEASES, "entropy"])
    for label, (formula, step) in rows.items():
        exact = [*step["density"]["disease"].values, step["entropy"]["disease"].item()]
        table.add_row(label, "formula", *(f"{x:.6f}" for x in [*formula, stats.entropy(formula)]))
        table.add_row("", "exact", *(f"{x:.6f}" for x in exact), end_section=True)
    console.print(table, "")


begin(__doc__)
say("The MRI all but rules out glaucoma, and no power of it tells the other two apart.")
powers = [0, 0.5, 1, 3]
mri = tb.power_path(powers, diagnosis.model(("MRI",)))
print_beliefs({f"t = {t}": (tempered("MRI", t), mri.sel(power=t)) for t in powers})
mri.to_netcdf(destination("tempering_path.nc"))
save(tb.plot_narrowing(mri), "tempering", "The MRI, raised to a power")
console.print()

say(
    "Tempering takes the geometric mean of prior and posterior. Their mixture, (1 - t) × prior + "
    "t × posterior, has the same ends but takes another way. Halfway through the blood test it "
    "gives hypertension more, because it still holds half of the prior."
)
model, steps = diagnosis.model(("blood test",)), np.linspace(0, 1, 41)
geometric, mixture = tb.power_path(steps, model), tb.mixture_path(steps, model)
halfway = {"geometric": geometric.sel(power=0.5), "mixture": mixture.sel(share=0.5)}
print_beliefs(
    {
        "geometric": (tempered("blood test", 0.5), halfway["geometric"]),
        "mixture": ((PRIOR + tempered("blood test", 1)) / 2, halfway["mixture"]),
    }
)

paths = {"geometric": geometric, "mixture": mixture}
ends = {"prior": tb.solve(model, power=0), "posterior": tb.solve(model)}
plot = tb.plot_simplex(paths | ends)
plot.get_target("disease", {}).set_title("")
save(plot, "two_paths", "Two paths through the blood test")
plot = tb.plot_entropy(paths)
plot.get_target("disease", {}).set(xlabel="t", title="")
save(plot, "two_paths_entropy", "Entropy along the two paths through the blood test")
