import ast
import subprocess
import sys
from pathlib import Path

import pytest

import eigm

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


def imported(layer):
    for path in [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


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
    assert not {"numpyro", "arviz", "matplotlib", "scipy.stats", "rich"} & set(modules)
