import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from inspect import get_annotations, isclass
from pathlib import Path

import pytest

import eigm
from eigm.contract import protocols
from eigm.contract.definition import Definition
from eigm.contract.effects import WithEffects
from eigm.contract.step import Stepper
from eigm.fitting import protocols as fitting_protocols
from tests.conftest import ROOT

LAYERS = [
    "errors",
    "data",
    "inference",
    "contract",
    "scoring",
    "fitting",
    "results",
    "models",
    "evaluation",
    "report",
    "cli",
]
PACKAGE = Path(eigm.__file__).parent


FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")
}
BELOW_MODELS = {
    name: path.read_text()
    for name, path in FILES.items()
    if name.split(".")[1] in LAYERS[2 : LAYERS.index("models")]
}


def imports_of(path):
    """Wherever they stand: in a function, or for types alone."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported(layer):
    return [
        found for name, path in FILES.items() if name.split(".")[1] == layer for found in imports_of(path)
    ]


def test_no_files_import_each_other():
    graph = {
        name: {own if own in FILES else own.rpartition(".")[0] for own in imports_of(path)} & FILES.keys()
        for name, path in FILES.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # a circle raises an error that lists it
    assert order.index("eigm.results.tracker") < order.index("eigm.results.fit")


def test_no_models_name_appears_below_the_models():
    names = re.compile("|".join(rf"\b{kind}\b|[\"']{name}[\"']" for name, (_, kind) in eigm.MODELS.items()))
    assert {name: found for name, text in BELOW_MODELS.items() if (found := names.findall(text))} == {}


def test_the_manual_lists_every_hook_and_the_code_asks_for_no_other():
    page = (ROOT / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| (?:`(\w+)` )?\| `(\w+)", page[page.index("## The contract") :], re.MULTILINE)
    rows += [
        ("", name)
        for name in re.findall(r"^\| `([a-z_]+)[`(]", page[page.index("## The contract") :], re.MULTILINE)
    ]
    kinds = [Stepper, Definition, WithEffects]
    kinds += [
        k
        for m in (protocols, fitting_protocols)
        for k in vars(m).values()
        if isclass(k) and k.__module__ == m.__name__
    ]
    hooks = {name for kind in kinds for name in vars(kind) | get_annotations(kind) if name[0] != "_"}
    assert {name for _, name in rows} == hooks - {"priors", "structure"}
    assert all(f"`{kind.__name__}`" in page for kind in kinds[2:])
    asked = {name for text in BELOW_MODELS.values() for name in re.findall(r"model\)?\.([a-z]\w*)", text)}
    assert asked - hooks == {"fit", "objective"}  # which docstrings mention
    assert not [name for name, text in BELOW_MODELS.items() if re.search('attr\\(\\S*model, "', text)]


def test_every_part_of_the_package_is_a_layer():
    assert {path.stem for path in PACKAGE.iterdir() if path.stem[0] != "_"} == {*LAYERS, "py"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_above_it(layer):
    own = {[*name.split("."), "the package"][1] for name in imported(layer) if name.split(".")[0] == "eigm"}
    assert own <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_inference_knows_no_table_and_data_no_jax():
    assert not [name for name in imported("inference") if name.startswith(("pandas", "eigm.data"))]
    assert not [name for name in imported("data") if name.startswith("jax")]


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "eigm", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in modules
    assert not modules & {"jax", "pandas"}


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(eigm, name).__doc__ for name in eigm.__all__)


def test_a_point_estimate_imports_nothing_that_only_samplers_and_reports_need():
    program = (
        "import sys, eigm; [getattr(eigm, name) for _, name in eigm.MODELS.values()]; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpyro", "arviz", "matplotlib", "scipy.stats", "rich", "optax"} & set(modules)
