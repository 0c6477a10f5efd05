"""Installed copies, used outside the checkout."""

import subprocess
import sys
import sysconfig
import types
import zipfile
from pathlib import Path

import pytest

from jaxagents import InputError
from jaxagents.core import checks
from jaxagents.core.checks import optional_module
from jaxagents.runs.config import built_in_configs, load_config

ROOT = Path(__file__).parents[1]


def run(*arguments, cwd=None):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_what_is_not_code(wheel):
    wanted = ["py.typed", "runs/champion.safetensors", "kernels/h100.txtpb"]
    wanted += ["bench/reference_digests.json"]
    wanted += [f"configs/{name}.toml" for name in built_in_configs()]
    with zipfile.ZipFile(wheel) as archive:
        assert {f"jaxagents/{name}" for name in wanted} <= set(archive.namelist())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    scripts = tmp_path / "venv" / "bin"
    what = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(scripts / "pip", "install", "--no-deps", what)
    # It borrows this environment's packages, but not its link to the checkout.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    place = run(
        scripts / "python", "-c", "import jaxagents; print(jaxagents.__file__)", cwd=tmp_path
    )
    assert place.startswith(str(packages))
    output = run(scripts / "jaxagents", "train", "mario-ga", "run.iterations=2", cwd=tmp_path)
    assert "episode.gif" in output


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(InputError, match=r"run pip install 'gymnax[<>=,.\d]+', or .*\[gymnax\]"):
        optional_module("gymnax", "gymnax")


@pytest.mark.parametrize("minor_version", [14, 15])
def test_missing_gymnax_names_the_python_version_it_needs(minor_version, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    monkeypatch.setattr(checks, "sys", types.SimpleNamespace(version_info=(3, minor_version, 0)))
    with pytest.raises(InputError, match="this needs gymnax") as raised:
        load_config("gymnax-cartpole-ga")
    assert ("in a Python 3.14 environment" in str(raised.value)) == (minor_version == 15)
