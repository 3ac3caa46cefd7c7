"""Small random models. Their links mix what a closed form allows with what only looks like it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from tests.oracles import BruteForce, positive, rule, states

ROWS = 4
_LOG_ODDS = rule(-12, -3, 3, 12, panels=3)
# For each kind of value: priors, given a source of parameters, and a rule to sum it by.
PRIORS = {
    "real": [lambda name, of: pm.Normal(name, of("real"), 0.8)],
    "positive": [
        lambda name, of: pm.Gamma(name, 6, 5 * of("positive")),
        lambda name, of: pm.InverseGamma(name, 12, 11 * of("positive")),
    ],
    "unit": [lambda name, of: pm.Beta(name, 2 + of("positive"), 3)],
    "binary": [lambda name, of: pm.Bernoulli(name, of("unit"))],
    "index": [
        lambda name, of: pm.Categorical(name, [0.2, 0.5, 0.3]),
        lambda name, of: pm.Binomial(name, 2, of("unit")),
    ],
}
RULES = {
    "real": rule(-14, -4, 4, 14, panels=5),
    "positive": positive(-7, 4.5, 14),
    "unit": (
        special.expit(_LOG_ODDS[0]),
        _LOG_ODDS[1] - np.logaddexp(0, _LOG_ODDS[0]) - np.logaddexp(0, -_LOG_ODDS[0]),
    ),
    "binary": states([0, 1]),
    "index": states([0, 1, 2]),
}
# For each continuous kind: the map to an unbounded scale, its inverse, and the log slope of that.
FREE_SCALES = {
    "real": (lambda x: x, lambda u: u, np.zeros_like),
    "positive": (np.log, np.exp, lambda u: u),
    "unit": (special.logit, special.expit, lambda u: special.log_expit(u) + special.log_expit(-u)),
}
# For each kind of parameter: the kind that it is made from, and how. `c` holds positive constants.
LINKS = {
    "real": [
        ("real", lambda x, c: x),
        ("real", lambda x, c: c * x - 0.5),
        ("real", lambda x, c: (1 - x) / (1 + c)),
        ("real", lambda x, c: x + pt.exp(x) / 20),
        ("real", lambda x, c: x * x / 4),
        ("real", lambda x, c: x - pt.tanh(x)),
        ("positive", lambda x, c: pt.log(x)),
        ("unit", lambda x, c: x * c),
        ("index", lambda x, c: x * c),
    ],
    "positive": [
        ("positive", lambda x, c: x),
        ("positive", lambda x, c: c * x),
        ("positive", lambda x, c: c / x),
        ("positive", lambda x, c: pt.sqrt(x)),
        ("positive", lambda x, c: (c * x) ** -0.5),
        ("positive", lambda x, c: x + c),
        ("real", lambda x, c: pt.exp(x / 3)),
        ("unit", lambda x, c: 0.5 + x),
        ("index", lambda x, c: pt.constant([0.6, 1.0, 1.5])[x] * c),
    ],
    "unit": [
        ("unit", lambda x, c: x),
        ("unit", lambda x, c: 1 - x),
        ("unit", lambda x, c: x * x),
        ("unit", lambda x, c: x / (1 + c)),
        ("real", lambda x, c: pt.sigmoid(c * x)),
        ("binary", lambda x, c: 0.2 + 0.5 * x),
    ],
}
LIKELIHOODS = [
    lambda name, of, rng: pm.Normal(
        name, of("real"), of("positive"), observed=rng.normal(size=ROWS)
    ),
    lambda name, of, rng: pm.Normal(
        name, of("real"), tau=of("positive"), observed=rng.normal(size=ROWS)
    ),
    lambda name, of, rng: pm.LogNormal(name, of("real"), 1, observed=rng.lognormal(size=ROWS)),
    lambda name, of, rng: pm.Poisson(name, of("positive"), observed=rng.poisson(1.2, ROWS)),
    lambda name, of, rng: pm.Gamma(name, 2, of("positive"), observed=rng.gamma(2, size=ROWS)),
    lambda name, of, rng: pm.Binomial(name, 3, of("unit"), observed=rng.binomial(3, 0.4, ROWS)),
    lambda name, of, rng: pm.Geometric(name, of("unit"), observed=rng.geometric(0.5, ROWS)),
    lambda name, of, rng: pm.Potential(
        name, 0.5 * pm.logp(pm.Normal.dist(of("real")), rng.normal(size=ROWS))
    ),
]


def random_model(seed):
    """Return a model with up to two continuous and two discrete unknowns, and a rule for each."""
    rng = np.random.default_rng(seed)
    kinds = [
        *rng.choice(["real", "positive", "unit"], rng.integers(1, 3)),
        *rng.choice(["binary", "index"], rng.integers(3)),
    ]
    model, made = _model_of(kinds, rng)
    return model, {x.name: RULES[kind] for kind, x in made}


def random_coupled_model(seed, dimensions):
    """Return a model in which no continuous unknown has a closed form, and a rule for each."""
    rng = np.random.default_rng(seed)
    model, made = _model_of(rng.choice(list(FREE_SCALES), dimensions), rng)
    with model:
        total = sum(rng.uniform(-1, 1, ROWS) * x for _, x in made)
        pm.Logistic("coupling", total, 1, observed=rng.normal(size=ROWS))
    # A fixed rule would take too many points, so a rough pass finds where each one should lie.
    rough = BruteForce(model, **{x.name: _trapezoid(kind, 0, 0.7, 0.8, 6) for kind, x in made})
    rules = {}
    for kind, x in made:
        to_free, _, _ = FREE_SCALES[kind]
        mean, sd = rough.moments(to_free(rough.points[x.name]))
        rules[x.name] = _trapezoid(kind, mean, max(sd, 0.2), 0.6, 11)
    return model, rules


def _trapezoid(kind, centre, width, step, each_side):
    """The trapezoid rule on a variable's unbounded scale, with steps that grow in the tails."""
    _, from_free, log_slope = FREE_SCALES[kind]
    t = step * np.arange(-each_side, each_side + 1)
    u = centre + width * 3.5 * np.sinh(t / 3.5)
    return from_free(u), np.log(width * step * np.cosh(t / 3.5)) + log_slope(u)


def _model_of(kinds, rng):
    """Return a model with unknowns of these kinds, and a list of each one's kind and variable."""
    made = []

    def pick(options):
        return options[rng.integers(len(options))]

    def parameter(kind, size=None, depth=1):
        options = [(x, link) for source, link in LINKS[kind] for own, x in made if own == source]
        switches = [x for own, x in made if own == "binary"] + [rng.random(ROWS) < 0.5] * bool(size)
        luck = rng.random()
        if depth and luck < 0.25 and switches:
            return pt.switch(pick(switches), parameter(kind, size, 0), parameter(kind, size, 0))
        if depth and luck > 0.8 and size:
            combine = pt.add if kind == "real" and rng.random() < 0.7 else pt.mul
            return combine(parameter(kind, size, 0), parameter(kind, size, 0))
        if not options or rng.random() < (0.2 if size else 0.6):
            return rng.uniform(0.4, 0.9)
        x, link = pick(options)
        return link(x, rng.uniform(0.7, 1.3, size))

    with pm.Model() as model:
        for kind in rng.permutation(kinds):
            made.append((kind, pick(PRIORS[kind])(f"x{len(made)}", parameter)))
        for number in range(rng.integers(1, 4)):
            pick(LIKELIHOODS)(f"y{number}", lambda kind: parameter(kind, ROWS), rng)
    return model, made


def random_network(seed):
    """Return a network of six nodes, some of them pairs, with zeros in its tables."""
    rng, nodes, values, rules = np.random.default_rng(seed), [], [], {}
    with pm.Model() as model:
        for number in range(6):
            parents = rng.permutation(number)[: rng.integers(4)]
            count, size = rng.integers(2, 4), rng.choice([1, 1, 2])
            table = rng.random([nodes[i][1] for i in parents] + [count])
            table = np.where(
                (rng.random(table.shape) < 0.3) & (table < table.max(-1, keepdims=True)), 0, table
            )
            table /= table.sum(-1, keepdims=True)
            picks = [rng.integers(len(values[i]), size=size) for i in parents]
            chances = np.broadcast_to(
                table[tuple(values[i][p] for i, p in zip(parents, picks, strict=True))],
                (size, count),
            )
            values.append(np.array([rng.choice(count, p=row) for row in chances]))
            p = pt.constant(table)[
                tuple(nodes[i][0][p] for i, p in zip(parents, picks, strict=True))
            ]
            seen = number > 2 and rng.random() < 0.6
            nodes.append(
                (
                    pm.Categorical(
                        f"z{number}", p, shape=int(size), observed=values[-1] if seen else None
                    ),
                    count,
                )
            )
            if not seen:
                rules[f"z{number}"] = states(range(count), size)
    return model, rules
