"""True posteriors for the study of importance sampling, by quadrature and convolution.

The models have one shared parameter, or none. Given it, some linear combinations of the
coefficients, called the effects, are independent. So the posterior takes only nested integrals in
one dimension, and a coefficient's distribution is a convolution of the effects'. Nothing here uses
tableball or PyMC.
"""

from dataclasses import dataclass

import numpy as np
from scipy import integrate, interpolate, optimize, special

PROBABILITIES = np.array([0.05, 0.5, 0.95])

# Each integral takes two grids: one finds the mean and the sd, and the next is scaled to them.
# A grid is given by how far it reaches, in scales, and by its number of nodes.
EFFECT_GRIDS = ((1e3, 501), (200, 1001))
SHARED_GRIDS = ((12, 49), (20, 65))
SUM_GRID = (24, 4096)
SPLINE_NODES = 8001
NEGLIGIBLE_WEIGHT = 1e-9


@dataclass(frozen=True)
class Summary:
    """The true figures of one scalar."""

    mean: float
    sd: float
    quantiles: np.ndarray


@dataclass(frozen=True)
class Truth:
    """The log evidence, and a `Summary` for some pairs of a variable's name and a flat index."""

    log_evidence: float
    summaries: dict


@dataclass(frozen=True)
class Densities:
    """Densities on the real line, one to a row, on grids that are even in arcsinh."""

    nodes: np.ndarray
    weights: np.ndarray
    log_mass: np.ndarray

    @property
    def mean(self):
        """The mean of each row."""
        return np.sum(self.weights * self.nodes, axis=-1)

    @property
    def sd(self):
        """The standard deviation of each row."""
        return np.sqrt(np.sum(self.weights * (self.nodes - self.mean[..., None]) ** 2, axis=-1))


def tabulate(log_density, grids, fineness):
    """Integrate by the trapezoid rule, whose error falls geometrically for a smooth density."""
    centre, scale = 0.0, 1.0
    for reach, count in grids:
        steps, step = np.linspace(-1, 1, count * fineness, retstep=True)
        angles = np.arcsinh(reach) * steps
        nodes = centre + scale * np.sinh(angles)
        widths = scale * np.cosh(angles) * np.arcsinh(reach) * step
        with np.errstate(over="ignore", divide="ignore"):
            log_weights = log_density(nodes) + np.log(widths)
        log_mass = special.logsumexp(log_weights, axis=-1)
        weights = np.exp(log_weights - log_mass[..., None])
        table = Densities(np.broadcast_to(nodes, weights.shape), weights, log_mass)
        # A density that fell between two nodes is given about the gap between them as its scale.
        gap = np.sum(weights * widths, axis=-1)
        centre, scale = table.mean[..., None], np.maximum(table.sd, gap)[..., None]
    return table


def convolve(effects, loadings, fineness):
    """Return the mean, the sd and the cdf of a weighted sum of independent effects."""
    means = effects.mean
    mean, sd = loadings @ means, np.linalg.norm(loadings * effects.sd)
    reach, count = SUM_GRID
    count *= fineness
    edges = (np.arange(count + 1) - (count + 1) / 2) * 2 * reach * sd / count
    cdfs = integrate.cumulative_trapezoid(effects.weights, initial=0)
    transform = 1.0
    for i in np.flatnonzero(loadings):
        cdf = np.interp(means[i] + edges / loadings[i], effects.nodes[i], cdfs[i])
        transform = transform * np.fft.rfft(np.fft.ifftshift(np.abs(np.diff(cdf))))
    cumulative = np.cumsum(np.fft.fftshift(np.fft.irfft(transform)))
    return mean, sd, lambda x: np.interp(x, mean + edges[1:], cumulative)


def summarise_mixture(weights, components):
    """Summarise a mixture of what `convolve` returns."""
    means, sds, cdfs = zip(*components, strict=True)
    mean = weights @ means
    sd = np.sqrt(weights @ (np.square(sds) + (np.array(means) - mean) ** 2))

    def excess(x, probability):
        return weights @ [cdf(x) for cdf in cdfs] - probability

    # By Chebyshev's inequality these quantiles are within five sds of the mean.
    bracket = (mean - 5 * sd, mean + 5 * sd)
    quantiles = [optimize.brentq(excess, *bracket, (p,), xtol=1e-7 * sd) for p in PROBABILITIES]
    return Summary(mean, sd, np.array(quantiles))


def summarise_shared(table, link):
    """Summarise an increasing function of the one variable of a table."""
    values = link(table.nodes)
    mean = table.weights @ values
    sd = np.sqrt(table.weights @ (values - mean) ** 2)
    index = np.flatnonzero(table.weights > NEGLIGIBLE_WEIGHT**2)
    fine = np.linspace(index[0], index[-1], SPLINE_NODES)
    log_weights = interpolate.make_interp_spline(index, np.log(table.weights[index]), k=5)(fine)
    cdf = integrate.cumulative_trapezoid(np.exp(log_weights), initial=0)
    places = np.interp(PROBABILITIES, cdf / cdf[-1], fine)
    quantiles = interpolate.CubicSpline(index, table.nodes[index])(places)
    return Summary(mean, sd, link(quantiles))


def independent_effects(log_density, loadings, fineness=4):
    """Return the truth about ``b = loadings @ effects``, for independent effects.

    `log_density` gives each effect's log joint density, in a row of its own. `loadings` has a row
    for each of the first few elements of ``b``. `fineness` multiplies the nodes of every grid.
    """
    effects = tabulate(log_density, EFFECT_GRIDS, fineness)
    summaries = {
        ("b", j): summarise_mixture(np.ones(1), [convolve(effects, row, fineness)])
        for j, row in enumerate(loadings)
    }
    return Truth(effects.log_mass.sum(), summaries)


def nested_effects(log_prior, log_density, loadings, link, fineness=1):
    """Return the truth where the effects are independent given ``shared = link(h)``.

    `log_prior` is the density of h. `log_density` and `loadings` are as in `independent_effects`,
    but take the shared parameter as their first argument.
    """
    tables = {}

    def log_marginal(nodes):
        for h in nodes:
            tables[h] = tabulate(lambda z, h=h: log_density(link(h), z), EFFECT_GRIDS, fineness)
        return log_prior(nodes) + [tables[h].log_mass.sum() for h in nodes]

    shared = tabulate(log_marginal, SHARED_GRIDS, fineness)
    kept = shared.weights > NEGLIGIBLE_WEIGHT
    components = [
        [convolve(tables[h], row, fineness) for row in loadings(link(h))]
        for h in shared.nodes[kept]
    ]
    summaries = {("shared", 0): summarise_shared(shared, link)}
    for j, column in enumerate(zip(*components, strict=True)):
        summaries["b", j] = summarise_mixture(shared.weights[kept], column)
    return Truth(float(shared.log_mass), summaries)
