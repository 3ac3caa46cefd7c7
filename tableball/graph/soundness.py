"""Ask PyMC whether a model is sound, to tell a user's mistake from a failure of ours."""

import pytensor
from pymc.initial_point import make_initial_point_expression
from pymc.logprob import conditional_logp
from pymc.pytensorf import replace_vars_in_graphs

from tableball.graph.snapshot import Snapshot


def pymc_can_evaluate(snapshot: Snapshot) -> bool:
    """Say whether PyMC finds the log density and the Deterministics at its default start."""
    free = list(snapshot.free.values())
    stand_ins = {rv: rv.type() for rv in free}
    values = stand_ins | snapshot.observations
    others = [*snapshot.potentials.values(), *snapshot.deterministics.values()]
    options = {"mode": "FAST_COMPILE", "on_unused_input": "ignore"}
    try:
        start = make_initial_point_expression(
            free_rvs=free,
            rvs_to_transforms=snapshot.transforms,
            initval_strategies=dict.fromkeys(free),
        )
        outputs = [*conditional_logp(values).values(), *replace_vars_in_graphs(others, values)]
        function = pytensor.function(list(stand_ins.values()), outputs, **options)
        function(*pytensor.function([], start, **options)())
    except Exception:
        return False
    return True
