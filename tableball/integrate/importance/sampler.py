"""Adaptive importance sampling on randomised quasi-Monte Carlo points.

The proposal starts as the Laplace approximation at the mode, and is fitted again to pilot samples
while that helps. The sample then doubles until its standard errors are within the tolerance. If it
shows a heavy tail that the pilots were too small to see, it serves as one last pilot. See Owen
(2013), "Monte Carlo theory, methods and examples", chapters 9, 10 and 17.
"""

from collections.abc import Callable
from itertools import count

import numpy as np

from tableball import allowance, limits, memory
from tableball.errors import BudgetExceeded, NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.contract import RandomIntegrator, Survey
from tableball.integrate.importance.adaptation import adapted, without_tail
from tableball.integrate.importance.far_mass import check_tails_reached
from tableball.integrate.importance.mode import find_mode
from tableball.integrate.importance.proposal import Proposal
from tableball.integrate.importance.rejection import acceptance, cap_for, draw_under_cap
from tableball.integrate.importance.response_surface import response_surface
from tableball.integrate.importance.sobol import SobolReplicates
from tableball.integrate.importance.space import Space
from tableball.integrate.importance.surrogate import normal_surrogate
from tableball.integrate.importance.weights import QUANTILE_ERROR, Sample, tail_refusal, worst_error
from tableball.integrate.safeguards.newton import Modes
from tableball.integrate.target import NoMass, Target, is_possible
from tableball.progress import progress_bar

PILOT_POINTS = 2**10  # at least, and a power of 2 like every sample
PILOT_POINTS_PER_AXIS = 16  # for those whose whole covariance is to be fitted
MAX_PILOTS = 8
LARGEST_PILOT = 2**12  # to which pilots double, so as to see the rarer large ratios
# A pilot this even ends the fitting. The bar is higher for the first, whose tails are not fitted.
FIRST_UNEVENNESS, GOOD_UNEVENNESS = 1.12, 1.4
FITTED_LARGEST_RATIO = 1.5  # over their mean, as a rule, once the tails have been fitted
FIT_OPERATIONS = 5e6  # to fit a proposal, besides the points of its pilot
WORTHWHILE_GAIN = 1.15  # in evenness, from one pilot to the next
LEAST_EFFICIENCY = 0.03  # below which the points miss too much of the target to judge their error
LEAST_ACCEPTANCE = 0.02  # of proposals as draws, below which MCMC is the quicker way to those
FEWEST_POINTS = 2**11  # to tell the shape of the ratios' tail
POINTS_TO_CONDEMN = 2**14  # on fewer, a k of 0.5 is too often taken for 0.7
REFIT_COPIES = 10  # of a sample's points, about, that are held at once to fit a proposal to them
POINTS_FOR_DRAWS = 10_000  # about, for the usual 4,000 draws
UNKNOWN_SHARE = 0.01  # of the points may be NaN. Only the defensive ones go so far as to overflow
POINTS_BETWEEN_REPORTS = 2**12


class ImportanceSampler(RandomIntegrator):
    """An integral to a stated standard error, in up to hundreds of dimensions."""

    dimensions = range(1, limits.MAX_FIELD_DIMENSIONS + 1)

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points that it takes with a good proposal."""
        assert survey.sampling is not None
        if survey.sampling.draws_only:
            return POINTS_FOR_DRAWS
        return max(FEWEST_POINTS, (QUANTILE_ERROR / survey.sampling.tolerance) ** 2)

    def __init__(self, target: Target, survey: Survey) -> None:
        assert survey.sampling is not None
        assert survey.aids is not None
        self._sampling, self._values = survey.sampling, survey.aids.values
        rng, tolerance = np.random.default_rng(survey.sampling.seed), survey.sampling.tolerance
        self._space, mode = find_mode(Space(target, survey.aids.field), survey.aids, tolerance, rng)
        of_scales = self._space.of_scales()  # before any surrogate stands in for it
        if survey.aids.one_mode and self._space.field is None:
            target, mode, self.bias = normal_surrogate(target, mode, tolerance, rng)
            self._space = Space(target, None)
        if self._space.field is None and not self.bias:
            is_eager = survey.aids.one_mode and survey.sampling.draws_only
            target, self.bias = response_surface(self._space.target, mode, tolerance, rng, is_eager)
            self._space = Space(target, None)
        with progress_bar("Importance sampling", survey.sampling.progressbar) as report:
            self._proposal, stream, pilot = self._adapt(self._laplace(mode), rng)
            self.sample, error = self._grown(pilot, stream, rng, report)
        if not survey.aids.one_mode:
            check_tails_reached(of_scales, mode, tolerance, self._proposal.of_scales())
        self.log_mass, self.error = self.sample.log_mass, error + self.bias
        self.acceptance = acceptance(self.sample, self._cap.log_ratio)

    def _laplace(self, mode: Modes) -> Proposal:
        """Return the normal at the scales' mode, times a standard normal for a field's scores."""
        scales, every = self._space.scales, len(self._space.target.axes)
        centre, root = np.zeros(every), np.eye(every)
        # The lower triangular root of basis·basisᵀ, without squaring its condition number.
        upper = np.linalg.qr(mode.basis[0].T, mode="r")
        centre[:scales], root[:scales, :scales] = mode.place[0], upper.T * np.sign(np.diag(upper))
        if not (np.isfinite(root).all() and (np.diag(root) > 0).all()):
            raise NotConverged("it has no mode of finite width")
        return Proposal.normal(centre, root, scales)

    def _weighted(self, points: Array, log_proposal: Array) -> Sample:
        """Evaluate the target at some proposals, and return them in the target's coordinates."""
        u, logs = self._space.evaluate(points)
        if np.isnan(logs).sum() > 1 + UNKNOWN_SHARE * len(logs):
            raise NotConverged("it is NaN, or beyond floating point, where it may have mass")
        possible = is_possible(logs)
        if not possible.all():  # they have no weight, but must not spread a NaN
            u = np.where(possible, u, u[:, [possible.argmax()]])
        return Sample(u, np.where(possible, logs - log_proposal, -np.inf))

    def _adapt(
        self, proposal: Proposal, rng: np.random.Generator
    ) -> tuple[Proposal, SobolReplicates, Sample]:
        """Return the fitted proposal, with its stream of points and its pilot sample."""
        wanted = max(PILOT_POINTS, PILOT_POINTS_PER_AXIS * self._space.scales)
        size = 2 ** int(np.ceil(np.log2(wanted)))
        unevenness = np.inf
        for round_ in count(1):
            stream = SobolReplicates(proposal.uniforms_needed, rng)
            points, log_proposal = proposal.at(stream.next(size))
            pilot = self._weighted(points, log_proposal)
            if pilot.log_mass == -np.inf:
                raise NoMass
            has_stalled = pilot.unevenness > unevenness / WORTHWHILE_GAIN
            unevenness = min(unevenness, pilot.unevenness)
            is_good = pilot.unevenness < GOOD_UNEVENNESS
            if round_ == 1:
                is_good = pilot.unevenness < FIRST_UNEVENNESS and not self._wastes_draws(pilot)
            if is_good or (has_stalled and size >= LARGEST_PILOT) or round_ == MAX_PILOTS:
                break
            in_space = Sample(points, pilot.log_ratios)
            proposal = adapted(proposal, in_space, log_proposal, self._space.log_density)
            if round_ > 1 and size < LARGEST_PILOT:
                size *= 2
        return proposal, stream, pilot

    def _wastes_draws(self, pilot: Sample) -> bool:
        """Say whether one more fit would cost less than the proposals that it would save.

        Each draw takes about as many as the largest ratio, however even the others are.
        """
        if not self._sampling.draws_only:
            return False
        largest, cost = len(pilot) * pilot.weights.max(), self._space.cost
        saved = self._sampling.draws * (largest - FITTED_LARGEST_RATIO)
        return bool((saved - len(pilot)) * cost > FIT_OPERATIONS)

    def _refitted(self, sample: Sample, stream: SobolReplicates) -> Proposal | None:
        """Return a proposal that is rid of this sample's heavy tail, if a fit to it gives one."""
        cells = REFIT_COPIES * sample.points.size
        if not memory.fits(cells):
            return None
        memory.make_room(cells, "a fit to the weighted points")
        # The sample holds the target's coordinates, so the proposal's own are made again.
        stream.rewind()
        points, log_proposal = self._proposal.at(stream.next(len(sample)))
        in_space = Sample(points, sample.log_ratios)
        return without_tail(self._proposal, in_space, log_proposal, self._space.log_density)

    def _grown(
        self,
        sample: Sample,
        stream: SobolReplicates,
        rng: np.random.Generator,
        report: Callable[[int, int], None],
    ) -> tuple[Sample, float]:
        """Double the sample until its error is within the tolerance. Return it, and that error."""
        tolerance, size = self._sampling.tolerance - self.bias, max(len(sample), FEWEST_POINTS)
        may_refit = True  # only once, since any tail would pass the test if it were tried enough
        while True:
            if sample.efficiency < LEAST_EFFICIENCY:
                raise NotConverged(
                    f"no proposal fits it: only {sample.efficiency:.1%} of the points are effective"
                )
            sample = self._extended(sample, stream, size, report)
            if (refusal := tail_refusal(sample.log_ratios)) is not None:
                if size < POINTS_TO_CONDEMN:
                    size *= 2
                elif may_refit and (proposal := self._refitted(sample, stream)) is not None:
                    # The size stays, or the new sample could pass by being too small to see a tail.
                    self._proposal, may_refit = proposal, False
                    stream = SobolReplicates(proposal.uniforms_needed, rng)
                    sample = self._weighted(*proposal.at(stream.next(FEWEST_POINTS)))
                else:
                    raise refusal.exception()
                continue
            values = self._values(sample.points)
            self._cap = cap_for(sample, values, tolerance)
            if self._sampling.draws_only:
                return sample, max(self._cap.bias, self._cap.excess)
            if (error := worst_error(values, sample.weights)) <= tolerance:
                return sample, error
            # Errors fall at best in proportion to the points, so at least this many are needed.
            self._check_budget(size * max(2, error / tolerance), error)
            size *= 2

    def _extended(
        self, sample: Sample, stream: SobolReplicates, size: int, report: Callable[[int, int], None]
    ) -> Sample:
        pieces = [sample]
        for done in range(len(sample), size, POINTS_BETWEEN_REPORTS):
            report(done, size)
            uniforms = stream.next(min(size - done, POINTS_BETWEEN_REPORTS))
            pieces.append(self._weighted(*self._proposal.at(uniforms)))
        return Sample.joined(pieces)

    def _check_budget(self, points: float, error: float) -> None:
        target = self._space.target
        cells = limits.SAMPLE_COPIES * points * len(target.axes)
        if points > target.budget or not memory.fits(cells):
            raise BudgetExceeded(
                f"its error is {error:.2g}, and {self._sampling.tolerance:g} would take over "
                f"{points:,.0f} points, which is past the budget. Give a larger tolerance"
            )
        memory.make_room(cells, "the weighted points")

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws, whose bias is within the tolerance."""

        def propose(size: int) -> Sample:
            return self._weighted(*self._proposal.draw(size, rng))

        allowance.foresee(self._space.cost * count / self.acceptance)
        most = self._space.target.budget
        if self._sampling.draws_only:
            most = min(most, int(count / LEAST_ACCEPTANCE))
        with progress_bar("Drawing", self._sampling.progressbar) as report:
            return draw_under_cap(propose, self.sample, self._cap, count, most, rng, report)
