"""The operations of a `Sampler`. Each is recorded, and applied to draws once they are made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tableball.arguments import Seed, at_least
from tableball.expr.kernels import Array
from tableball.forms.base_draws import BaseDraws, checked
from tableball.forms.discarding import Discarding, Forecast
from tableball.forms.events import Event, EventLike, Values
from tableball.forms.form import CannotAnswer, Form
from tableball.montecarlo.estimate import Estimate
from tableball.montecarlo.subset_simulation import ConditionalChains, Population, subset_simulation

SAMPLER_DRAWS = 10_000  # by default. A probability then has a standard error of at most 0.005
# Of the chains in `steer`. It is high, since every step is a call and is kept as a draw.
CRANK_NICOLSON_ACCEPTANCE = 0.45

type Operation[D] = Callable[[D, np.random.Generator], D]


class Steered[D: BaseDraws](NamedTuple):
    """Draws given a rare event, and that event's probability."""

    draws: D
    probability: Estimate


class BaseSampler[D: BaseDraws](Form):
    """A `Sampler` without its conversions to other forms, which `public.py` adds."""

    _draws_class: type[D]  # what `run` returns

    def __init__(self, draw: Callable[[int, np.random.Generator], Any]) -> None:
        if not callable(draw):
            raise TypeError(
                "a Sampler needs a function draw(size, rng); Draws takes a set of draws"
            )
        self._draw = draw
        self._steps: tuple[Operation[D], ...] = ()
        self._noise: tuple[Callable[[Array], Any], tuple[int, ...]] | None = None

    @classmethod
    def from_noise(cls, generate: Callable[[Array], Any], shape: int | Sequence[int]) -> Self:
        """Return a sampler that can be steered, since its randomness comes from outside.

        Parameters
        ----------
        generate : callable
            Takes standard normal noise, shaped (draws, *shape), and returns what `draw` would.
        shape : int or sequence of int
            Of the noise for one draw.
        """
        lengths = tuple(at_least(1, shape=n) for n in np.atleast_1d(shape).tolist())
        sampler = cls(lambda size, rng: generate(rng.standard_normal((size, *lengths))))
        sampler._noise = generate, lengths
        return sampler

    @classmethod
    def from_importance(cls, draw: Callable[[int, np.random.Generator], Any], bias: float) -> Self:
        """Return the sampler that a posterior on the importance route converts to.

        Its estimates allow for a `bias` of so many standard deviations.
        """
        return cls(draw)._then(lambda draws, _: draws._marked(False, bias))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables. Finding them takes one call."""
        return self.run(1).names

    def __repr__(self) -> str:
        return "<Sampler>" if self._noise is None else f"<Sampler of noise shaped {self._noise[1]}>"

    def _require(self, names: Iterable[str]) -> None:
        """Leave it to the draws, since a call may be dear."""

    def _then(self, step: Operation[D]) -> Self:
        longer = copy(self)
        longer._steps = (*self._steps, step)
        return longer

    def _marked(self, approximate: bool) -> Self:
        return self._then(lambda draws, _: draws._marked(approximate))

    def _finished(self, output: Any, size: int, rng: np.random.Generator) -> D:
        draws = self._draws_class(
            checked(output if hasattr(output, "keys") else {"x": output}, size)
        )
        for step in self._steps:
            draws = step(draws, rng)
        return draws

    def run(self, draws: int = SAMPLER_DRAWS, random_seed: Seed = None) -> D:
        """Make this many draws, and return those that meet the conditions."""
        rng = np.random.default_rng(random_seed)
        return self._finished(self._draw(at_least(1, draws=draws), rng), draws, rng)

    def prob(
        self,
        event: EventLike = None,
        /,
        *,
        draws: int = SAMPLER_DRAWS,
        random_seed: Seed = None,
        **where: Any,
    ) -> Estimate:
        """Make this many draws, and return the share of hits among those that are kept."""
        return self.run(draws, random_seed).prob(event, **where)

    def density(
        self,
        at: Mapping[str, Any] | None = None,
        /,
        *,
        draws: int = SAMPLER_DRAWS,
        random_seed: Seed = None,
        **values: Any,
    ) -> Estimate:
        """Count the probability of a discrete value. A continuous one has no density here."""
        return self.run(draws, random_seed).density(at, **values)

    def multiply(self, other: Self | Callable[[Values, np.random.Generator], Any]) -> Self:
        """Return a sampler that draws more variables after these.

        Parameters
        ----------
        other : Sampler or callable
            A `Sampler` is independent. A function takes these draws and a generator, and returns
            arrays by name: a draw of the new variables given each row.
        """
        if not callable(other):
            self._require_alike(other)
        return self._then(lambda draws, rng: draws.multiply(other, rng))

    def _sum_out(self, names: Sequence[str]) -> Self:
        return self._then(lambda draws, _: draws.sum_out(*names))

    def _condition(self, event: Event) -> Self:
        return self._then(lambda draws, _: draws._condition(event))

    def forecast(
        self,
        draws: int,
        *,
        max_calls: int = 100_000,
        max_seconds: float = 10.0,
        random_seed: Seed = None,
    ) -> Forecast:
        """Return what `sample` would cost, from a trial within this budget."""
        return self._discarding(draws, max_calls, max_seconds, random_seed).forecast()

    def sample(
        self,
        draws: int,
        *,
        max_calls: int = 10_000_000,
        max_seconds: float = 60.0,
        random_seed: Seed = None,
    ) -> D:
        """Return this many draws that meet the conditions, by discarding the rest.

        It logs a forecast of the cost as soon as it has one.

        Raises
        ------
        OverBudget
            As soon as it is plain that the budget will not do, and at the latest when it is spent.
        """
        return self._discarding(draws, max_calls, max_seconds, random_seed).collect()

    def _discarding(
        self, draws: int, max_calls: int, max_seconds: float, seed: Seed
    ) -> Discarding[D]:
        rng = np.random.default_rng(seed)
        counts = at_least(1, draws=draws), at_least(1, max_calls=max_calls)
        return Discarding(lambda size: self.run(size, rng), *counts, max_seconds)

    def steer(
        self,
        score: str | Callable[[Values], ArrayLike],
        above: float,
        *,
        draws: int = SAMPLER_DRAWS,
        max_calls: int = 1_000_000,
        random_seed: Seed = None,
    ) -> Steered[D]:
        """Condition on the rare event ``score > above``, by subset simulation.

        The draws and the probability are those of the part of the event that the score leads to.
        That is all of it if the noise that beats any given score is one convex region. Otherwise
        only the lower end of the interval is guaranteed.

        Parameters
        ----------
        score : str or callable
            A variable, or a function that gives each draw a number. Higher is nearer.
        above : float
        draws : int
            At each level. A level costs about that many calls, and goes about 7 times rarer.
        max_calls : int
            If they run out first, the probability is only an upper bound.
        random_seed : int or numpy.random.Generator, optional

        Returns
        -------
        Steered
            The draws are dependent, which every estimate from them allows for.
        """
        if self._noise is None:
            raise CannotAnswer(
                "this Sampler makes its own noise, so it can only discard. "
                "One from Sampler.from_noise can be steered"
            )
        if np.isnan(above):
            raise ValueError("the threshold is NaN")
        at_least(at_least(2, draws=draws), max_calls=max_calls)
        (generate, shape), rng = self._noise, np.random.default_rng(random_seed)

        def scored(noise: Array) -> tuple[D, Array]:
            made = self._finished(generate(noise.copy()), len(noise), rng)
            return made, _scores(made, score)

        def crank_nicolson(current: Population, step: float) -> Population:
            # This proposal (Cotter and others 2013) leaves standard normal noise as it is.
            fresh = rng.standard_normal(current.positions.shape)
            noise = np.sqrt(1 - step**2) * current.positions + step * fresh
            return _with_discarded(*scored(noise), noise, current)

        noise = rng.standard_normal((draws, *shape))
        first, scores = scored(noise)
        first._require_some(1)
        population = Population(scores, noise[first._places], tuple(first._values.values()))
        chains = ConditionalChains([crank_nicolson], CRANK_NICOLSON_ACCEPTANCE)
        result = subset_simulation(population, chains, above, draws, max_calls)
        hits = self._draws_class(dict(zip(first.names, result.hits.attached, strict=True)))
        hits._ancestors, hits.calls = result.ancestors, result.probability.calls or draws
        return Steered(hits._marked(first._approximate), first._reported(result.probability))


def _with_discarded(kept: BaseDraws, scores: Array, noise: Array, before: Population) -> Population:
    """Return a proposal for each row of noise. One that the sampler discarded scores -inf."""
    all_scores = np.full(len(noise), -np.inf)
    all_scores[kept._places] = scores
    variables = []
    for old, new in zip(before.attached, kept._values.values(), strict=True):
        values = old.astype(np.result_type(old, new))
        values[kept._places] = new
        variables.append(values)
    return Population(all_scores, noise, tuple(variables))


def _scores(draws: BaseDraws, score: str | Callable[[Values], ArrayLike]) -> Array:
    if not len(draws):
        return np.empty(0)
    scores = np.asarray(score(dict(draws._values)) if callable(score) else draws[score])
    if scores.dtype.kind not in "iuf" or scores.shape != (len(draws),):
        raise TypeError(
            "a score must give each draw one number that says how near it is, not only yes or no; "
            f"this gives {scores.dtype} of shape {scores.shape} for {len(draws):,} draws"
        )
    if np.isnan(scores).any():
        raise ValueError("the score of some draws is NaN")
    return scores.astype(float)
