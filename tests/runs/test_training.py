import contextlib
import dataclasses
import os
import shutil
import signal
import struct
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from tensorboardX.proto.event_pb2 import Event

import jaxagents
from jaxagents import InputError, setting
from jaxagents.agents import Evolution, RandomAgent
from jaxagents.agents.aixi import nodes
from jaxagents.core import hash_table
from jaxagents.runs.config import load_config
from jaxagents.runs.metrics import MetricsWriter
from jaxagents.runs.training import default_folder
from tests.runs.helpers import RUNS, assert_same_run, rows_in
from tests.toys import CUE_RUN, Cue

STORED = Path(__file__).parent / "data"


def train(folder, *overrides, **options):
    return jaxagents.train(CUE_RUN, overrides, out=folder, **options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


def test_the_run_folder(unbroken):
    files = {path.name for path in unbroken.path.iterdir()} - {".lock"}
    assert files == {"config.toml", "metrics.csv", "summary.json", "curve.png", "checkpoints"}
    assert unbroken.metrics["iteration"].tolist() == list(range(1, 13))
    assert unbroken.summary["steps"] == unbroken.metrics["steps"][-1] == 12 * 17 * 2 * 12
    assert unbroken.summary["mean_return"] == 12
    assert_same_run(jaxagents.load(unbroken.path), unbroken)


def test_its_config_repeats_it(unbroken, tmp_path):
    assert_same_run(jaxagents.train(unbroken.path / "config.toml", out=tmp_path), unbroken)


def test_a_finished_run_can_be_extended_but_not_shortened(unbroken, tmp_path):
    train(tmp_path, "run.iterations=5")
    assert_same_run(train(tmp_path), unbroken)
    assert_same_run(train(tmp_path), unbroken)
    with pytest.raises(InputError, match="already done 12"):
        train(tmp_path, "run.iterations=5")


def test_ctrl_c_saves_first(unbroken, tmp_path):
    def interrupt(row):
        if row["iteration"] == 7:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, on_iteration=interrupt)
    assert jaxagents.load(tmp_path).iteration == 7
    assert_same_run(train(tmp_path), unbroken)


@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_crash_repeats_no_row(unbroken, tmp_path, seconds, monkeypatch):
    def append_and_crash(writer, row, append_row=MetricsWriter.append_row):
        append_row(writer, row)
        return 1 / (7 - row["iteration"])

    with monkeypatch.context() as patch:
        patch.setattr(MetricsWriter, "append_row", append_and_crash)
        with pytest.raises(ZeroDivisionError):
            train(tmp_path, f"run.checkpoint_seconds={seconds}")
    assert jaxagents.load(tmp_path).iteration == (1 if seconds else 6)
    assert_same_run(train(tmp_path), unbroken)


@pytest.mark.parametrize("error", [ZeroDivisionError, BrokenPipeError, InputError, SystemExit])
def test_a_callback_that_raises_loses_no_iteration(error, tmp_path):
    def raise_error(row):
        if row["iteration"] == 7:
            raise error

    with pytest.raises(error):
        train(tmp_path, on_iteration=raise_error)
    assert jaxagents.load(tmp_path).iteration == rows_in(tmp_path) == 7


def test_a_callback_ends_a_run_cleanly(unbroken, tmp_path):
    def stop_early(row):
        if row["iteration"] == 7:
            raise jaxagents.StopTraining

    run = train(tmp_path, on_iteration=stop_early)
    assert run.iteration == run.summary["iterations"] == rows_in(tmp_path) == 7
    assert jaxagents.load(tmp_path).config.run.iterations == 7
    assert_same_run(train(tmp_path), unbroken)


@pytest.mark.parametrize(("handler", "expected"), [(lambda *_: None, 7), (signal.SIG_IGN, 12)])
def test_sighup_saves_first_unless_it_is_ignored(handler, expected, tmp_path):
    def hang_up(row):
        if row["iteration"] == 7:
            os.kill(os.getpid(), signal.SIGHUP)

    previous_handler = signal.signal(signal.SIGHUP, handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            train(tmp_path, on_iteration=hang_up)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert jaxagents.load(tmp_path).iteration == expected


def test_a_run_without_its_last_checkpoint_mixes_no_iterations(unbroken, tmp_path, caplog):
    directory = shutil.copytree(unbroken.path, tmp_path / "run")
    (directory / "checkpoints/0000000012.safetensors").unlink()
    run = jaxagents.load(directory)
    assert repr(run) == f"Run('{directory}', iteration 1 of 12)"
    assert run.metrics["iteration"].tolist() == [1]
    with pytest.raises(InputError, match="no summary of iteration 1"):
        _ = run.summary
    assert jaxagents.evaluate(directory).as_dict()["iteration"] == 1
    assert "iteration 1 of 12" in caplog.text


def test_an_edited_config_file_is_refused(unbroken, tmp_path):
    directory = shutil.copytree(unbroken.path, tmp_path / "run")
    config_file = directory / "config.toml"
    config_file.write_text(config_file.read_text().replace("sigma = 0.1", "sigma = 0.2"))
    message = r"agent\.strategy\.sigma is 0\.1 there and 0\.2 here"
    with pytest.raises(InputError, match=message):
        jaxagents.train(config_file, out=directory)
    with pytest.raises(InputError, match=message):
        jaxagents.load(directory)


def test_retrained_starting_weights_are_named_and_removed_ones_are_not_needed(unbroken, tmp_path):
    source = shutil.copytree(unbroken.path, tmp_path / "source")
    start_from = f"run.start_from={source}"
    train(tmp_path / "run", start_from, "run.iterations=1")
    train(source, "run.iterations=13")
    message = r"the weights of run\.start_from have changed"
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", start_from, "run.iterations=1")
    source.rename(tmp_path / "moved")
    assert train(tmp_path / "run", start_from, "run.iterations=2").iteration == 2
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", f"run.start_from={tmp_path / 'moved'}")


@pytest.mark.parametrize("name", ["metrics.csv", "config.toml", "checkpoints/rows.csv"])
def test_evaluation_rows_cannot_replace_a_file_of_the_run(unbroken, name):
    with pytest.raises(InputError, match="a run's own files"):
        jaxagents.evaluate(unbroken, csv=unbroken.path / name)


def test_evaluation_rows_are_appended_to_standard_output(unbroken, capfd):
    print("earlier line", flush=True)
    jaxagents.evaluate(unbroken, csv="/dev/stdout")
    first, header, *rows = capfd.readouterr().out.splitlines()
    assert (first, header.split(",")[0], len(rows)) == ("earlier line", "agent", 1000)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(unbroken, tmp_path, caplog):
    train(tmp_path, "run.checkpoint_seconds=0", "run.iterations=6")
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    data = newest.read_bytes()
    newest.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert jaxagents.load(tmp_path).iteration == 5
    assert newest.name in caplog.text
    backup = older.read_bytes()
    older.write_bytes(backup[:100])
    with pytest.raises(InputError, match="every checkpoint"):
        train(tmp_path)
    older.write_bytes(backup)
    assert_same_run(train(tmp_path), unbroken)


class Counter(RandomAgent):
    """Counts many steps. Its state turns to NaN in iteration `spoils`, and no metric shows it."""

    spoils: int = 0
    size: int = setting(3, static=True)

    def init(self, env, key):
        return {"count": jnp.int32(0), "weights": jnp.zeros(self.size)}

    def iterate(self, env, state, key):
        weights = state["weights"] + jnp.where(state["count"] + 1 == self.spoils, jnp.nan, 1)
        return {"count": state["count"] + 1, "weights": weights}, {"steps": jnp.full(3, 2**30)}


def test_step_counts_pass_32_bits(tmp_path):
    run = jaxagents.train({"env": Cue(), "agent": Counter()}, ["run.iterations=3"], out=tmp_path)
    assert run.summary["steps"] == run.metrics["steps"][-1] == 9 * 2**30


@pytest.mark.parametrize(("size", "seconds", "kept"), [(3, 0, 4), (3, 99, 1), (2**21, 0, 4)])
def test_a_nan_stops_the_run_and_the_last_good_checkpoint_stays(size, seconds, kept, tmp_path):
    agent, run = Counter(spoils=5, size=size), {"checkpoint_seconds": seconds}
    with pytest.raises(InputError, match="NaN entered the agent's weights in iteration 5"):
        jaxagents.train({"env": Cue(), "agent": agent, "run": run}, out=tmp_path)
    assert (jaxagents.load(tmp_path, {"agent": agent}).state["weights"] == kept).all()


@pytest.mark.parametrize(
    ("config", "override", "key"),
    [
        ({"env": Cue(), "agent": Counter()}, "agent.size=1000000000000", "agent.size"),
        ("mario-ga", "agent.levels=60000", "agent.levels"),  # no state holds these
    ],
)
def test_a_size_beyond_the_memory_is_refused_by_its_key(
    config, override, key, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxagents.runs.memory.device_bytes", lambda: 10**8)
    with pytest.raises(InputError, match=f"^{key}.*needs over .* GB of memory"):
        jaxagents.train(config, [override], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_memory_error_names_only_the_keys_that_matter(tmp_path):
    network = {"name": "mlp", "hidden": 65536, "layers": 64}
    agent = {"name": "ppo", "lanes": 1024, "network": network}
    with pytest.raises(InputError, match=r"^agent\.network\.hidden, agent\.network\.layers: "):
        jaxagents.train({"env": Cue(), "agent": agent}, out=tmp_path)


def test_tensorboard_gets_every_metric(tmp_path):
    run = train(tmp_path, "run.tensorboard=true", "run.iterations=3")
    (file,) = (tmp_path / "tensorboard").iterdir()
    data, logged = file.read_bytes(), []
    while data:  # a record is its length, a checksum, the event and another checksum
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        logged += [v.simple_value for v in event.summary.value if v.tag == "mean_fitness"]
    np.testing.assert_allclose(logged, run.metrics["mean_fitness"], rtol=1e-6)


def test_an_optax_optimiser_can_be_an_override():
    config = load_config(RUNS["qnet"], {"agent.optimizer": optax.sgd(0.5)})
    optimizer = config.agent.optimizer()
    assert optimizer.update(jnp.float32(2), optimizer.init(jnp.float32(0)))[0] == -1


def test_folders_that_hold_something_else_are_left_alone(unbroken, tmp_path):
    before = {path: path.read_bytes() for path in unbroken.path.rglob("*.*")}
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        train(unbroken.path, "seed=1")
    assert before == {path: path.read_bytes() for path in unbroken.path.rglob("*.*")}
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        train(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.toml"]


def test_a_running_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="still going"):
        train(tmp_path, on_iteration=lambda _: train(tmp_path))


def test_default_folders_keep_runs_apart(tmp_path, monkeypatch, unbroken):
    monkeypatch.chdir(tmp_path)
    shutil.copy(unbroken.path / "config.toml", "cue.toml")
    paths = [jaxagents.train("cue.toml", o).path for o in (["run.iterations=2"], [], ["seed=1"])]
    assert paths[0] == paths[1] == Path("runs/cue") != paths[2]


def test_default_directories_of_earlier_releases_are_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = shutil.copytree(STORED / "ppo-format-1", Path("runs/run-1efc8f8a"))
    assert default_folder(RUNS["ppo"], load_config(RUNS["ppo"])) == stored
    assert default_folder(RUNS["ppo"], load_config(RUNS["ppo"], ["seed=1"])) != stored


def test_starting_from_a_run_carries_its_population_over(unbroken, tmp_path):
    run = train(tmp_path, f"run.start_from={unbroken.path}", "run.iterations=1", "env.prize=2")
    assert run.metrics["mean_fitness"][0] > 1.8 * unbroken.metrics["mean_fitness"][-1]


def test_starting_from_a_saved_policy(unbroken, tmp_path):
    jaxagents.save_policy(unbroken.policy, tmp_path / "policy.safetensors")
    start = f"run.start_from={tmp_path / 'policy.safetensors'}"
    run = train(tmp_path / "run", start, "run.iterations=1", "agent.strategy.sigma=0")
    assert run.metrics["mean_fitness"].tolist() == [12]
    with pytest.raises(InputError, match="saved policy"):
        train(tmp_path / "other", start, "agent.network=mlp")
    assert not (tmp_path / "other").exists()


@pytest.mark.slow
def test_any_flax_module_can_be_evolved(tmp_path):
    agent = Evolution(
        population=30, levels=2, network=nn.Sequential([nn.Dense(6), nn.relu, nn.Dense(3)])
    )
    run = jaxagents.train({"env": Cue(), "agent": agent, "run": {"iterations": 40}}, out=tmp_path)
    assert jaxagents.evaluate(run).mean_return == 12
    with pytest.raises(InputError, match="made in Python"):
        jaxagents.load(tmp_path)
    reopened = jaxagents.load(tmp_path, {"agent.network": agent.network})
    assert jaxagents.evaluate(reopened).mean_return == 12


def test_a_value_that_a_config_cannot_hold_never_falls_back_to_its_default(tmp_path):
    @jaxagents.register("network", "squashed")
    class Squashed(nn.Module):
        squash: object = nn.tanh

        @nn.compact
        def __call__(self, observation):
            return self.squash(nn.Dense(3)(observation))

    train_with = {"agent.network": Squashed(squash=nn.relu), "run.iterations": 1}
    jaxagents.train(CUE_RUN, train_with, out=tmp_path)
    with pytest.raises(InputError, match=r"agent\.network\.squash: was set in Python"):
        jaxagents.load(tmp_path)


def test_a_run_that_lost_files_is_not_started_over(unbroken, tmp_path):
    folder = shutil.copytree(unbroken.path, tmp_path / "run")
    (folder / "metrics.csv").rename(tmp_path / "metrics.csv")
    with pytest.raises(InputError, match=r"metrics\.csv is missing"):
        train(folder)
    for path in (folder / "checkpoints").iterdir():
        path.unlink()
    with pytest.raises(InputError, match="checkpoints were removed"):
        train(folder)


def test_overrides_that_break_what_was_learnt_are_refused(unbroken):
    assert jaxagents.evaluate(unbroken.path, ["env.prize=3"]).mean_return == 36
    with pytest.raises(InputError, match=r"does not fit with agent\.network\.bias"):
        jaxagents.evaluate(unbroken.path, ["agent.network.bias=true"])


@pytest.mark.parametrize("name", ["mario-qlambda", "mario-qnet"])
def test_a_table_stored_in_format_1_opens_with_its_games_in_flight(name):
    run = jaxagents.load(STORED / f"{name}-format-1")
    table, game = run.state.table, run.state.lanes.env.state.game
    assert table.used == run.metrics["states"][-1]
    rows = hash_table.find(jax.device_put(table), table.keys[: table.used])
    assert rows.tolist() == list(range(table.used))
    assert game.progress.clock.tolist() == [3000 - 1 - 2 * 16] * 2
    assert game.mario.mode.tolist() == [2, 2]
    assert game.progress.rows.tolist() == [15, 15]
    levels = jax.vmap(run.config.env.level_at)(run.state.lanes.env.state.level_seed)
    np.testing.assert_array_equal(game.progress.exit_column, levels.exit_column)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mario-qlambda", "mario-qnet"])
def test_a_table_stored_in_format_1_goes_on(name, tmp_path):
    folder = shutil.copytree(STORED / f"{name}-format-1", tmp_path / "run")
    run = jaxagents.train(folder / "config.toml", ["run.iterations=3"], out=folder)
    assert run.metrics["steps"].tolist() == [16, 32, 48]


def test_an_aixi_run_stored_in_format_1_opens_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "aixi-format-1", tmp_path / "run")
    tree = jaxagents.load(folder).state.model
    assert sum(leaf.zeros + leaf.ones for leaf in tree.suffix_tree(3).leaves) == 40
    run = jaxagents.train(folder / "config.toml", ["run.iterations=3"], out=folder)
    fresh = jaxagents.train(
        RUNS["aixi"], ["run.iterations=3", "agent.capacity=300"], out=tmp_path / "new"
    )
    # The stored odds were computed with fused multiply-adds, so they alone may differ, by rounding.
    stored_nodes, fresh_nodes = (
        np.reshape(r.state.model.nodes, (-1, nodes.WIDTH)) for r in (run, fresh)
    )
    is_odds = np.array(nodes.Node._fields) == "odds"
    np.testing.assert_array_equal(stored_nodes[:, ~is_odds], fresh_nodes[:, ~is_odds])
    odds = (np.array(rows[:, is_odds]).view(np.float32) for rows in (stored_nodes, fresh_nodes))
    np.testing.assert_allclose(*odds, rtol=1e-5)
    state = run.state._replace(model=run.state.model.replace(nodes=fresh.state.model.nodes))
    assert_same_run(dataclasses.replace(run, state=state), fresh, metrics_rtol=1e-6)


def test_a_ppo_run_stored_in_format_1_opens_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "ppo-format-1", tmp_path / "run")
    assert jaxagents.load(folder).state.learner.iteration == 2
    run = jaxagents.train(folder / "config.toml", ["run.iterations=3"], out=folder)
    assert run.metrics["steps"].tolist() == [32, 64, 96]


def test_a_run_stored_in_format_1_opens_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "mario-ga-format-1", tmp_path / "run")
    stored = jaxagents.load(folder)
    assert jaxagents.evaluate(stored).means["fitness"].mean == stored.metrics["best_fitness"][-1]
    run = jaxagents.train(folder / "config.toml", ["run.iterations=4"], out=folder)
    assert run.metrics["iteration"].tolist() == [1, 2, 3, 4]
    assert run.metrics["best_fitness"][-1] >= run.metrics["best_fitness"][-2]
