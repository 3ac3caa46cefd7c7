"""``tableball solve`` and ``tableball check``."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pymc as pm
import xarray as xr
from rich.console import Console

from tableball.checking import Report, check
from tableball.checking.closed_form import compare_exact
from tableball.checking.references import solve_exactly_if_possible
from tableball.choices import sampling_for
from tableball.cli.model_file import load
from tableball.cli.status import BadInput, Status, interruptible, worst
from tableball.errors import NoExactSolution, NoPosterior
from tableball.graph.bambi_terms import Restated
from tableball.inference import solve
from tableball.limits import DEFAULT_TOLERANCE
from tableball.mcmc import sample_as_bambi_does
from tableball.posterior import Posterior

CHAINS, DRAWS = 4, 1000
STATUSES = {"pass": Status.AGREE, "fail": Status.DISAGREE, "inconclusive": Status.CANNOT_JUDGE}
OUTCOMES = {
    Status.AGREE: "agree",
    Status.DISAGREE: "disagree",
    Status.CANNOT_JUDGE: "could not be judged",
    Status.BAD_INPUT: "had bad input",
}

# Results go to standard output as plain text; this console shows only progress.
progress = Console(stderr=True, markup=False, emoji=False)


def solve_file(path: Path, tolerance: float | None) -> Status:
    """Print the summary of a model's posterior, and its route."""
    _check_tolerance(tolerance)
    try:
        model = load(path).model
        with progress.status("Solving"):
            posterior = _solved(model, tolerance)
            summary = posterior.summary()
    except (BadInput, NoPosterior, NoExactSolution) as error:
        return _complain(path, error)
    print(summary.to_string(), posterior.explain(), _route(posterior), sep="\n\n", flush=True)
    return Status.AGREE


def _check_tolerance(tolerance: float | None) -> None:
    with _blaming_input("--tolerance"):
        sampling_for(tolerance)


def _solved(model: pm.Model, tolerance: float | None) -> Posterior:
    """Solve with no progress bar, since the command shows its own status."""
    if tolerance is None:
        return solve_exactly_if_possible(model, DEFAULT_TOLERANCE, progressbar=False)
    return solve(model, tolerance=tolerance, progressbar=False)


def _route(posterior: Posterior) -> str:
    if posterior.route == "exact":
        return "Route: exact."
    error = posterior.numerical_error
    return f"Route: importance sampling, with a standard error of at most {error:.2g} sd."


def check_files(
    paths: list[Path], seed: int, out: Path | None, draws: Path | None, tolerance: float | None
) -> Status:
    """Check every file, going on past any that goes wrong."""
    _check_tolerance(tolerance)
    if out:
        stem, count = Counter(path.stem for path in paths).most_common(1)[0]
        if count > 1:
            raise BadInput(
                f"{count} files are named {stem}, so their results would collide; "
                "rename one, or check them with different --out folders."
            )
        with _blaming_input(f"cannot make the folder {out} for --out"):
            out.mkdir(parents=True, exist_ok=True)

    statuses = []
    for number, path in enumerate(paths, start=1):
        print(f"== {path}" + (f" ({number} of {len(paths)})" if len(paths) > 1 else ""), flush=True)
        try:
            statuses.append(_check_file(path, seed, out, draws, tolerance))
        except (BadInput, NoPosterior, NoExactSolution) as error:
            statuses.append(_complain(path, error))
        print(flush=True)

    for status, outcome in OUTCOMES.items():
        names = [str(path) for path, own in zip(paths, statuses, strict=True) if own == status]
        if names:
            listed = "" if status == Status.AGREE else f": {', '.join(names)}"
            print(f"{len(names)} of {len(paths)} {outcome}{listed}.")
    return worst(statuses)


def _check_file(
    path: Path, seed: int, out: Path | None, draws: Path | None, tolerance: float | None
) -> Status:
    model, closed_form = load(path)
    posterior, reports = None, []
    try:
        with progress.status("Solving"):
            posterior = _solved(model, tolerance)
        print(_route(posterior), flush=True)
    except NoExactSolution as error:
        if closed_form is None:
            raise
        print(f"{error}\nThe draws are held against the closed form alone.")
    if posterior is not None and closed_form is not None:
        with _blaming_input("closed_form"):
            reports.append(compare_exact(posterior, closed_form))
        print(reports[-1], end="\n\n", flush=True)

    idata = draws or _run_mcmc(model, seed)
    with progress.status("Checking"), _blaming_input(str(draws or "closed_form")):
        reports.append(check(idata, closed_form if posterior is None else posterior))
    print(reports[-1], flush=True)

    if out:
        results = {} if draws else {"mcmc": idata}
        if posterior is not None:
            results[posterior.route] = posterior.sample(DRAWS, CHAINS, random_seed=seed)
        _write(out, path.stem, reports[-1], results, protected=draws)
    return worst([STATUSES[report.verdict] for report in reports])


def _run_mcmc(model: pm.Model, seed: int) -> xr.DataTree:
    with progress.status("Running MCMC"), interruptible(), warnings.catch_warnings():
        # PyMC's own diagnostics divide by zero on a frozen chain, which the report explains.
        warnings.simplefilter("ignore", RuntimeWarning)
        sample = partial(pm.sample, DRAWS, chains=CHAINS, random_seed=seed, quiet=True)
        try:
            if isinstance(model, Restated):
                return sample_as_bambi_does(sample, model)
            return sample(model=model)
        except Exception as error:
            raise BadInput(f"pm.sample raised {type(error).__name__}: {error}") from error


def _write(
    out: Path, stem: str, report: Report, results: dict[str, Any], protected: Path | None
) -> None:
    import matplotlib.pyplot as plt

    from tableball.plots import plot_check

    figure = plot_check(report)
    writers = {f"{stem}_check.png": figure.savefig}
    writers |= {f"{stem}_{kind}.nc": idata.to_netcdf for kind, idata in results.items()}
    for name, write in writers.items():
        if protected and (out / name).resolve() == protected.resolve():
            continue
        with (
            _blaming_input(f"cannot write {out / name}"),
            TemporaryDirectory(dir=out, prefix=".tableball-") as scratch,
        ):
            write(Path(scratch, name))  # aside, so that Ctrl-C leaves no half of a file
            Path(scratch, name).replace(out / name)
        print(f"Wrote {out / name}")
    plt.close(figure)


@contextmanager
def _blaming_input(source: str) -> Iterator[None]:
    """Turn the library's complaints about an argument into a short message."""
    try:
        yield
    except (OSError, TypeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise BadInput(cause if cause.startswith(source) else f"{source}: {cause}") from error


def _complain(path: Path, error: Exception) -> Status:
    print(f"tableball: {path}: {error}", file=sys.stderr)
    return Status.CANNOT_JUDGE if isinstance(error, NoExactSolution) else Status.BAD_INPUT
