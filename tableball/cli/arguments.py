"""Parse the command line. Nothing slow is imported until it has been accepted."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tableball import __version__
from tableball.cli.status import INSTALL_SEARCH, BadInput, Status, interruptible
from tableball.limits import DEFAULT_TOLERANCE

DEFAULT_SEED = 1763


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``tableball`` and return its exit status."""
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name, or ≤, may be beyond its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interruptible():
            return _run(options)
    except BadInput as error:
        print(f"tableball: {error}", file=sys.stderr)
        return Status.BAD_INPUT
    except KeyboardInterrupt:
        print("tableball: interrupted.", file=sys.stderr)
        return Status.INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would fail again as it flushes on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.PIPE_CLOSED


def _run(options: argparse.Namespace) -> Status:
    files = _model_files(options.paths) if options.command == "check" else [options.file]
    _require_files(files)
    if options.command == "search":
        from tableball.cli.search import search_plan

        return search_plan(options.file, options.out)

    if options.command == "solve":
        from tableball.cli.commands import solve_file

        return solve_file(options.file, options.tolerance)

    if options.draws:
        _require_files([options.draws])
        if len(files) > 1:
            raise BadInput(f"--draws goes with one model file, not {len(files)}.")
    from tableball.cli.commands import check_files

    return check_files(files, options.seed, options.out, options.draws, options.tolerance)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tableball",
        description="Posteriors for PyMC models with a stated error, and a verdict on MCMC.",
        epilog="A model file is a Python file that defines `model`: a pm.Model or a "
        "bambi.Model, or a function that returns one. It may also define `closed_form`, a function "
        "that returns a mapping from names to SciPy distributions.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "print a model's posterior and how it was found"
    solve = commands.add_parser("solve", help=about, description=about)
    solve.add_argument("file", metavar="FILE", type=Path, help="a model file")

    about = "compare the closed form, the solved posterior and MCMC"
    check = commands.add_parser(
        "check",
        help=about,
        description=about,
        epilog="The exit status is 0 if all agree, 1 if not, 2 for bad input, and 3 if the model "
        "cannot be solved or too few draws are effective.",
    )
    check.add_argument(
        "paths", metavar="PATH", type=Path, nargs="+", help="a model file, or a folder of them"
    )
    check.add_argument(
        "--seed", type=_seed, default=DEFAULT_SEED, help="for MCMC (default: %(default)s)"
    )
    check.add_argument("--out", metavar="DIR", type=Path, help="write plots and netCDF files here")
    check.add_argument(
        "--draws", metavar="RUN.nc", type=Path, help="judge these draws instead of running MCMC"
    )

    for command in (solve, check):
        command.add_argument(
            "--tolerance",
            metavar="SD",
            type=_tolerance,
            help="the standard error allowed to importance sampling, in posterior sds. By default "
            f"it is {DEFAULT_TOLERANCE}, and is used only where there is no exact route",
        )

    about = "update a search map from GPS tracks, and say where to look next"
    search = commands.add_parser(
        "search",
        help=about,
        description=about,
        epilog="The plan lists [[scenario]] and [[sortie]] tables; docs/search.md has the format. "
        f"This command needs an extra: {INSTALL_SEARCH}",
    )
    search.add_argument("file", metavar="PLAN.toml", type=Path, help="a search plan")
    search.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="write the maps and tables here"
    )
    return parser


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _tolerance(text: str) -> float:
    """Only read the number, since the check of its range needs the solver to be loaded."""
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, such as 0.01") from None


def _model_files(paths: list[Path]) -> list[Path]:
    """Replace each folder by its Python files, but for private and hidden ones."""
    files = []
    for path in paths:
        found = sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]
        if not found:
            raise BadInput(f"{path} holds no model files: none ends in .py, or all start with _.")
        files += found
    return list(dict.fromkeys(files))


def _require_files(paths: list[Path]) -> None:
    for path in paths:
        if not path.is_file():
            raise BadInput(
                f"{path} is a folder; name a file in it."
                if path.is_dir()
                else f"{path}: no such file."
            )
