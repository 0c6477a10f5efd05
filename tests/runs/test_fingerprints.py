import functools
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.core.costs import Costs
from jaxagents.runs.config import load_config
from jaxagents.runs.digests import compute_digest
from jaxagents.runs.fingerprints import compute_fingerprint
from jaxagents.runs.folder import Checkpoint, RunFolder
from jaxagents.runs.sweeps.points import load_space
from jaxagents.runs.sweeps.running import sweep_folder
from jaxagents.runs.training import default_folder
from tests.runs.helpers import ROOT, RUNS, config_file
from tests.toys import CUE_RUN, Cue

PARTS = '''
import jax.numpy as jnp
from tests.toys import Cue

BONUS = {"size": 1}
CALLS = []

def add_bonus(reward, scale=2):
    return reward + scale * BONUS["size"]

def unused():
    return 10

class Edited(Cue):
    """A docstring."""

    num_actions = 3

    def step(self, state, action, key):
        """Another docstring."""
        CALLS.append(action)
        state, step = super().step(state, action, key)  # a comment
        return state, step._replace(reward=add_bonus(jnp.abs(step.reward)))
'''


class Weighted(Cue):
    weights: Any = None


def store_run(path, config):
    """A run directory with a checkpoint of zeros, made without compiling."""
    directory, fingerprint = RunFolder(path), compute_fingerprint(config)
    shapes = config.agent.state_shapes(config.env)
    state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    with directory.claimed(config):
        directory.write_config(config)
        directory.save(Checkpoint(state, 1, Costs(), None, fingerprint.values))
    return directory


@pytest.fixture
def import_parts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_source(source):
        (tmp_path / "edited_parts.py").write_text(source)
        monkeypatch.delitem(sys.modules, "edited_parts", raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("edited_parts")

    yield import_source
    sys.modules.pop("edited_parts", None)


def fingerprint_env(env):
    return compute_fingerprint(load_config({"env": env, "agent": "random"}))


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("jnp.abs", "jnp.exp", True),
        ("num_actions = 3", "num_actions = 4", True),
        ('"size": 1', '"size": 2', True),
        ("scale=2", "scale=3", True),
        ("reward + scale", "reward - scale", True),
        ("a comment", "a longer comment\n\n", False),
        ("docstring", "new docstring", False),
        ("return 10", "return 11", False),
        ("CALLS = []", "CALLS = [0]", False),
    ],
)
def test_only_edits_to_the_code_of_a_part_count(old, new, is_changed, import_parts):
    before = fingerprint_env(import_parts(PARTS).Edited())
    after = fingerprint_env(import_parts(PARTS.replace(old, new)).Edited())
    expected = "the source code of env has changed" if is_changed else None
    assert after.find_difference(before.values) == expected
    assert (after.compute_hash() != before.compute_hash()) == is_changed


def test_code_that_was_edited_after_its_import_is_not_taken_for_the_edit(import_parts):
    stale_env = import_parts(PARTS).Edited()
    edited_env = import_parts(PARTS.replace("jnp.abs", "jnp.exp")).Edited()
    assert fingerprint_env(stale_env).values != fingerprint_env(edited_env).values


def create_objects():
    return [
        *(optax.adam(rate) for rate in (1e-7, 1e-1)),
        optax.adam(0.1, b1=0.5),
        optax.adamw(0.1),
        *(optax.sgd(optax.linear_schedule(1, 0, steps)) for steps in (10, 20)),
        *(optax.chain(optax.clip(limit), optax.sgd(1)) for limit in (1, 2)),
        *(optax.inject_hyperparams(optax.sgd)(rate) for rate in (0.1, 0.2)),
        *(optax.contrib.muon(rate) for rate in (0.1, 0.2)),
        *(nn.Sequential([nn.Dense(3), function]) for function in (nn.relu, nn.tanh, nn.gelu)),
        nn.Dense(3, kernel_init=nn.initializers.orthogonal(2.0)),
        nn.Dense(3, kernel_init=nn.initializers.orthogonal(3.0)),
        *(nn.Dense(3, dtype=dtype) for dtype in (jnp.float32, jnp.bfloat16)),
        *(functools.partial(nn.leaky_relu, negative_slope=slope) for slope in (0.1, 0.2)),
        *(np.eye(2000)[index] for index in (1000, 1001)),
        *({"a", "b", name} for name in "cd"),
        *(lambda x: x + 1, lambda x: x + 2),
        jnp.add,
        jnp.multiply,
        Weighted,
    ]


def test_different_objects_have_different_digests():
    digests = list(map(compute_digest, create_objects()))
    assert len(set(digests)) == len(digests)
    assert digests == list(map(compute_digest, create_objects()))


def test_digests_are_equal_in_another_process():
    code = "from tests.runs.test_fingerprints import *\n"
    code += "print(*map(compute_digest, create_objects()))"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert output.decode().split() == list(map(compute_digest, create_objects()))


def test_the_hash_is_stable_across_releases():
    config = load_config({"env": "tiger", "agent": "random", "seed": 3})
    assert compute_fingerprint(config).compute_hash() == "c5560d24"
    stored = compute_fingerprint(config).values
    del stored["env.accuracy"]  # as if this release had added it
    assert compute_fingerprint(config).find_difference(stored) is None
    changed = compute_fingerprint(load_config(config, {"env.accuracy": 0.5}))
    assert "env.accuracy" in changed.find_difference(stored)


def test_keys_that_may_change_on_resuming_are_left_out():
    changes = ["run.iterations=7", "run.device=cpu", "run.picture=false"]
    first, second = (compute_fingerprint(load_config(CUE_RUN, o)) for o in ([], changes))
    assert first.values == second.values


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("agent.optimizer", optax.adam(1e-7), optax.adam(1e-1)),
        ("env", Weighted(weights=np.zeros(3)), Weighted(weights=np.ones(3))),
    ],
)
def test_another_object_gets_a_new_directory_or_a_refusal(
    key, first, second, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table = RUNS["ppo"] | {"env": Cue()}
    stored, changed = (load_config(table, {key: value}) for value in (first, second))
    path = store_run(default_folder(table, stored), stored).path
    assert default_folder(table, stored) == path != default_folder(table, changed)
    with pytest.raises(InputError, match=rf"different run \({key}\.\w+ differs"):
        jaxagents.train(changed, out=path)
    spaces = (load_space(config, {"sweep.seed": [0]}) for config in (stored, changed))
    assert len({sweep_folder(table, space, None) for space in spaces}) == 2


def test_a_name_that_another_run_holds_gets_a_hash(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    source = config_file(tmp_path, RUNS["ppo"])
    first = store_run(default_folder(source, load_config(source)), load_config(source)).path
    assert first == default_folder(source, load_config(source)) == Path("runs", source.stem)
    config_file(tmp_path, RUNS["ppo"] | {"seed": 1})
    assert default_folder(source, load_config(source)).name.startswith(f"{source.stem}-")
    assert "seed is 0 there and 1 here" in caplog.text


def test_an_edited_text_level_is_named_and_a_moved_one_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2024").mkdir()
    level_file = tmp_path / "2024/level.txt"
    level_file.write_text(("-" * 60 + "\n") * 13 + "X" * 60)
    table = {"agent": "evolution", "env": {"observation": "window"}}
    directory = store_run(tmp_path / "run", load_config(table, ["env.level=2024"]))
    level_file = level_file.parent.rename("moved") / "level.txt"
    moved = load_config(table, ["env.level=moved"])
    directory.check_is_free_or_holds(moved)
    directory.write_config(moved)
    level_file.write_text(level_file.read_text().replace("XX", "X-", 1))
    with pytest.raises(InputError, match=r"the files of env\.level have changed"):
        jaxagents.evaluate(directory.path)
    assert jaxagents.load(directory.path, ["env.level=moved"]).iteration == 1
