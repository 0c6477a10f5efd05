"""Every experiment runs at its quick size, and its full results are in the project."""

import csv
import importlib
from pathlib import Path

import pytest

from experiments import lab

FOLDER = Path(lab.__file__).parent
SCRIPTS = sorted(f.stem for f in FOLDER.glob("*.py") if "main(experiment)" in f.read_text())


def header(path):
    with path.open(encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    assert rows
    return names


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "aixi_kuhn" else pytest.mark.slow) for n in SCRIPTS]
)
def test_quick_size(name, out):
    experiment = importlib.import_module(f"experiments.{name}").experiment
    lab.main(experiment, ["--quick", "--out", str(out)])
    table = out / "quick" / "results" / f"{name}.csv"
    assert header(table) == header(FOLDER / "results" / table.name)
    assert table.with_suffix(".png").stat().st_size
    first = table.read_bytes()
    lab.main(experiment, ["--quick", "--out", str(out)])  # it finds its work done
    assert table.read_bytes() == first


@pytest.mark.parametrize("name", SCRIPTS)
def test_results_are_kept_and_shown(name):
    assert header(FOLDER / "results" / f"{name}.csv")
    pages = "".join(page.read_text(encoding="utf-8") for page in FOLDER.parent.glob("docs/*.md"))
    assert f"experiments/results/{name}.png" in pages


def test_the_t_test_is_students():
    row = lab.t_test("", [1, 2, 3], [3, 4, 5])  # t = -2.449 with 4 degrees of freedom
    assert (row["difference"], row["p"]) == (-2, pytest.approx(0.0705, abs=1e-4))
    assert (row["low"], row["high"]) == pytest.approx((-4.267, 0.267), abs=1e-3)
