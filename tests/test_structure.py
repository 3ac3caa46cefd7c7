"""The shape of the library: which module may use which."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from tableball.blocks.kinds import BLOCKS
from tableball.integrate.integrators import INTEGRATORS

ROOT = Path(__file__).parents[1]
SOLVER = [
    *(
        "errors",
        "limits",
        "effort",
        "allowance",
        "progress",
        "memory",
        "text",
        "arguments",
        "expr",
        "factors",
    ),
    *("supports", "quantiles", "montecarlo", "graph", "blocks", "integrate", "plates", "planning"),
    "solving",
    "marginals",
]
LAYERS = [
    *SOLVER,
    *(
        "forms",
        "conversions",
        "posterior",
        "choices",
        "sample_options",
        "mcmc",
        "independent_draws",
        "inference",
        "paths",
        "comparison",
    ),
    *("each", "checking", "testing", "search", "plots", "cli", "__main__"),
]
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make"}  # public, though they look private


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


TREES = {
    name_of(path): ast.parse(path.read_text("utf-8")) for path in ROOT.glob("tableball/**/*.py")
}
del TREES["tableball"]  # it imports nothing until a name is asked for
PACKAGES = {name_of(path) for path in ROOT.glob("tableball/**/__init__.py")}


def layer_of(module):
    return module.split(".")[1]


def package_of(module):
    """A module at the top counts as a package of its own."""
    parent = module.rpartition(".")[0]
    return module if module in PACKAGES or parent == "tableball" else parent


def imports(tree):
    """Yield every dotted name that is imported, inside functions and for type checking too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules_used(tree):
    names = (name if name in TREES else name.rpartition(".")[0] for name in imports(tree))
    return {name for name in names if name in TREES}


def circle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE


def private_attributes_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def foreign_private_names(trees):
    """List the private names that are used in one package and belong to another."""
    own = {name for tree in trees for name in private_attributes_defined(tree)}
    nodes = [node for tree in trees for node in ast.walk(tree)]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)} - own
    ours = (name for tree in trees for name in imports(tree) if name.startswith("tableball."))
    return sorted(filter(is_private, used | {name.rpartition(".")[2] for name in ours}))


def test_a_module_imports_only_from_its_own_layer_and_those_before_it():
    for module, tree in TREES.items():
        allowed = LAYERS[: LAYERS.index(layer_of(module)) + 1]
        assert not [used for used in modules_used(tree) if layer_of(used) not in allowed], module


def test_there_is_no_circle_of_imports():
    assert circle_in({module: modules_used(tree) for module, tree in TREES.items()}) is None


@pytest.mark.parametrize("package", sorted({package_of(module) for module in TREES}))
def test_no_private_name_crosses_into_a_package(package):
    trees = [tree for module, tree in TREES.items() if package_of(module) == package]
    assert foreign_private_names(trees) == []


def test_one_module_joins_the_solver_to_the_forms():
    users = {
        module
        for module, tree in TREES.items()
        if layer_of(module) != "forms" and "forms" in map(layer_of, modules_used(tree))
    }
    assert users == {"tableball.conversions"}


@pytest.mark.parametrize("application", ["forms", "search"])
def test_an_application_keeps_out_of_the_solvers_workings(application):
    trees = [tree for module, tree in TREES.items() if layer_of(module) == application]
    used = {layer_of(module) for tree in trees for module in modules_used(tree)}
    assert used.isdisjoint(
        {"graph", "blocks", "integrate", "plates", "planning", "solving", "marginals"}
    )


def test_no_caller_names_a_kind_of_block_or_an_integrator():
    tables = {"tableball.blocks.kinds", "tableball.integrate.integrators"}
    entries = {f"{entry.__module__}.{entry.__name__}" for entry in [*BLOCKS, *INTEGRATORS]}
    for module, tree in TREES.items():
        # One integrator may be built from another, and one block from another.
        foreign = {entry for entry in entries if not entry.startswith(package_of(module) + ".")}
        assert module in tables or foreign.isdisjoint(imports(tree)), module


def test_only_graph_knows_pytensors_internals():
    for module, tree in TREES.items():
        internals = [
            n for n in imports(tree) if n.startswith("pytensor") and n != "pytensor.tensor"
        ]
        assert layer_of(module) == "graph" or not internals, module


def test_these_checks_can_fail():
    assert circle_in({"a": {"b"}, "b": {"a"}})
    source = "from tableball.x import _helper\nposterior._secret\nself._mine = self._mine"
    assert foreign_private_names([ast.parse(source)]) == ["_helper", "_secret"]
