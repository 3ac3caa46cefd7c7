"""Time every marginal of random discrete networks, beside pyAgrum's junction tree."""

from functools import partial

import numpy as np
import pyagrum
import pymc as pm
import pytensor.tensor as pt

import tableball as tb
from benchmarks._timing import describe_machine, median_seconds

# Nodes, states of each, and how far back a node's three parents may lie, which bounds the tables.
SHAPES = [(30, 2, 6), (300, 2, 8), (100, 4, 8), (60, 4, 12)]


def both_forms(nodes, states, reach):
    """Return one network as a PyMC model and for pyAgrum, with evidence on every tenth node."""
    rng, net, evidence = np.random.default_rng(0), pyagrum.BayesNet(), {}
    with pm.Model() as model:
        for node in range(nodes):
            name = f"n{node}"
            parents = [f"n{i}" for i in rng.permutation(range(max(0, node - reach), node))[:3]]
            table = rng.dirichlet(np.ones(states), (states,) * len(parents))
            if node % 10 == 9:
                evidence[name] = int(rng.integers(states))
            rows = tuple(model[parent] for parent in parents)
            pm.Categorical(name, pt.constant(table)[rows], observed=evidence.get(name))
            net.add(name, states)
            for parent in parents[::-1]:  # pyAgrum's first parent varies fastest
                net.addArc(parent, name)
            net.cpt(name).fillWith(table.ravel().tolist())
    return model, net, evidence


def ours(model, states):
    """Return all the marginals from tableball."""
    posterior = tb.solve(model)
    return [posterior[name].pmf(range(states)) for name in posterior.var_names]


def theirs(net, evidence, names):
    """Return all the marginals from pyAgrum."""
    engine = pyagrum.LazyPropagation(net)
    engine.setNumberOfThreads(2)
    engine.setEvidence(evidence)
    engine.makeInference()
    return [engine.posterior(name).toarray() for name in names]


def main():
    """Print both times, their ratio and the largest disagreement, for each network."""
    print(describe_machine("pyagrum"))
    print("| nodes | states | reach | pyAgrum | tableball | ratio | difference |")
    for nodes, states, reach in SHAPES:
        model, net, evidence = both_forms(nodes, states, reach)
        rivals = (
            partial(theirs, net, evidence, [rv.name for rv in model.free_RVs]),
            partial(ours, model, states),
        )
        peer, own = median_seconds(*rivals, rounds=3)
        gap = np.abs(np.subtract(*(rival() for rival in rivals))).max()
        times = f"{1e3 * peer:,.0f} ms | {1e3 * own:,.0f} ms | {peer / own:.2f}×"
        print(f"| {nodes} | {states} | {reach} | {times} | {gap:.0e} |")


if __name__ == "__main__":
    main()
