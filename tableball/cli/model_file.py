"""Run a user's model file."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pymc as pm

from tableball.cli.status import BadInput, interruptible
from tableball.graph.snapshot import is_model, whole_model


class ModelFile(NamedTuple):
    """What a model file defines."""

    model: pm.Model
    closed_form: Mapping[str, Any] | None


def load(path: Path) -> ModelFile:
    """Run the file, though not as ``__main__``, and build its model and closed form."""
    if path.suffix == ".nc":
        raise BadInput("it holds draws, not a model: give it as `check MODEL.py --draws RUN.nc`.")
    if path.suffix == ".toml":
        raise BadInput(
            "it is not a Python file: run a search plan as `search PLAN.toml --out DIR`."
        )
    if path.suffix == ".ipynb":
        raise BadInput("it is a notebook: copy the model into a .py file.")
    with interruptible(), _as_script(path):
        names = runpy.run_path(str(path))
        model, closed_form = (_built(names.get(name)) for name in ("model", "closed_form"))
        if is_model(model):
            model = whole_model(model)  # here, since building a Bambi model may fail
    if "model" not in names:
        raise BadInput("it defines no `model`: a pm.Model, or a function that returns one.")
    if not isinstance(model, pm.Model):
        raise BadInput(
            f"`model` must give a pm.Model or a bambi.Model, not {type(model).__name__}."
        )
    if not model.free_RVs:
        raise BadInput("its model has no free variable, so there is nothing to infer.")
    if "closed_form" in names and not isinstance(closed_form, Mapping):
        raise BadInput(
            "`closed_form` must give a mapping from names to SciPy distributions, "
            f"not {type(closed_form).__name__}."
        )
    return ModelFile(model, closed_form)


def _built(definition: Any) -> Any:
    is_function = callable(definition) and not is_model(definition)
    return definition() if is_function else definition


@contextmanager
def _as_script(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, as Python would, and blame it for what it raises."""
    folder = path.resolve().parent
    loaded = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"line {lines[-1]}: " if lines else ""
        raise BadInput(f"{place}{type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))
        # A model in another folder may have a different neighbour of the same name.
        for name in set(sys.modules) - loaded:
            if getattr(sys.modules[name], "__file__", None) == str(folder / f"{name}.py"):
                del sys.modules[name]
