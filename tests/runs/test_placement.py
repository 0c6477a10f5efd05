"""Which device a job runs on. The last tests need an accelerator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.agents import aixi
from jaxagents.cli import reports
from jaxagents.core import placement as jobs
from jaxagents.kernels import devices, placement
from jaxagents.runs.config import load_config
from tests.runs.helpers import RUNS, assert_same_run
from tests.toys import CUE_RUN

ACCELERATOR = jax.default_backend()
needs_accelerator = pytest.mark.skipif(ACCELERATOR == "cpu", reason="needs an accelerator")
SHORT = {"run.iterations": 2, "run.picture": False}


class UserAgent(jaxagents.Agent):
    def act(self, env, state, memory, step, key):
        return jnp.int32(0), memory


@pytest.fixture
def gpu_host(monkeypatch):
    """JAX reports a GPU as its default, so a job is on the CPU if it sets a default device."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(devices, "description", get_placed_platform)


def get_placed_platform():
    return "gpu" if jax.config.jax_default_device is None else "cpu"


@pytest.mark.parametrize(
    ("width", "requested", "expected"),
    [
        (7, "auto", "cpu"),
        (8, "auto", None),
        (None, "auto", None),
        (8, "cpu", "cpu"),
        (1, "gpu", None),
    ],
)
def test_the_width_selects_the_platform(gpu_host, width, requested, expected):
    assert placement.select_platform(width, 8, requested) == expected


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (jax, "default_backend", lambda: "cpu"),
        (jax, "process_count", lambda: 2),
        (placement, "has_platform", lambda platform: False),
    ],
)
def test_a_narrow_job_stays_without_a_choice(gpu_host, monkeypatch, module, name, replacement):
    monkeypatch.setattr(module, name, replacement)
    assert placement.select_platform(1, 8) is None


def test_the_users_default_device_is_kept(gpu_host):
    device = jax.local_devices(backend="cpu")[1]
    agent = load_config("aixi-tiger").agent
    for requested in ("auto", "cpu"):
        with jax.default_device(device), jobs.place_training(agent, requested):
            assert devices.first().device_set == jnp.zeros(1).devices() == {device}


@pytest.mark.parametrize("name", ["mario-ga", "mario-ppo", "mario-qlambda", "aixi-tiger"])
def test_batched_runs_add_their_widths(gpu_host, name):
    agent = load_config(name).agent
    run_count = -(-agent.accelerator_threshold // agent.training_width)
    with jobs.place_training(agent, "auto", run_count):
        assert get_placed_platform() == "gpu"
    if run_count > 1:
        with jobs.place_training(agent, "auto", run_count - 1):
            assert get_placed_platform() == "cpu"


def test_a_users_agent_without_a_width_stays_on_the_default_device(gpu_host):
    agent = UserAgent()
    for context in (
        jobs.place_training(agent, "auto"),
        jobs.place_evaluation(agent, "auto", 1),
        jobs.place_rendering(agent, "auto"),
    ):
        with context:
            assert get_placed_platform() == "gpu"


def test_training_and_evaluation_are_placed_separately(gpu_host, tmp_path):
    run = jaxagents.train(CUE_RUN, SHORT, out=tmp_path)
    assert (run.summary["device"], run.summary["evaluation_device"]) == ("cpu", "gpu")
    assert "compiling, on cpu" in reports.training(run)
    assert "evaluated on gpu" in reports.training(run)
    assert jaxagents.evaluate(run, seeds=range(4)).device == "cpu"
    assert jaxagents.evaluate(run, "run.device=CPU").as_dict()["device"] == "cpu"

    resumed = jaxagents.train(
        CUE_RUN, SHORT | {"run.iterations": 3, "run.device": "cpu"}, out=tmp_path
    )
    assert (resumed.iteration, resumed.summary["evaluation_device"]) == (3, "cpu")
    assert jaxagents.evaluate(tmp_path).device == "gpu"  # the stored run.device is ignored


def test_one_sequence_is_placed_unless_it_is_traced(gpu_host):
    platforms = []

    @placement.place_sequential
    def record_platform(value):
        platforms.append(get_placed_platform())
        return value

    record_platform(jnp.ones(2))
    jax.vmap(record_platform)(jnp.ones(2))
    jax.jit(lambda: record_platform(1))()
    assert platforms == ["cpu", "gpu", "gpu"]


@pytest.mark.parametrize("device", ["tpu" if ACCELERATOR != "tpu" else "gpu", "abacus"])
def test_an_absent_platform_is_an_input_error(device, tmp_path):
    overrides = {"run.device": device}
    for start_job in (
        lambda: jaxagents.train(CUE_RUN, overrides, out=tmp_path / "run"),
        lambda: jaxagents.sweep(CUE_RUN, overrides | {"sweep.seed": [0, 1]}, out=tmp_path / "s"),
        lambda: jaxagents.evaluate("forward", overrides),
        lambda: jaxagents.watch("forward", overrides, out=tmp_path / "episode.gif"),
        lambda: jaxagents.draw(overrides, out=tmp_path / "level.png"),
    ):
        with pytest.raises(InputError, match=rf"^run\.device: [^\n]*{device}[^\n]*$"):
            start_job()
    assert not list(tmp_path.iterdir())


@needs_accelerator
@pytest.mark.parametrize("agent", RUNS)
def test_a_narrow_run_equals_a_cpu_run_and_resumes_on_the_accelerator(agent, tmp_path):
    automatic = jaxagents.train(RUNS[agent], SHORT, out=tmp_path / "auto")
    on_cpu = jaxagents.train(RUNS[agent], SHORT | {"run.device": "cpu"}, out=tmp_path / "cpu")
    assert automatic.summary["device"] == on_cpu.summary["evaluation_device"] == "2 x cpu"
    assert_same_run(automatic, on_cpu)
    overrides = SHORT | {"run.iterations": 3, "run.device": ACCELERATOR}
    resumed = jaxagents.train(RUNS[agent], overrides, out=tmp_path / "auto")
    assert (
        resumed.summary["device"] == resumed.summary["evaluation_device"] == devices.description()
    )


@needs_accelerator
def test_a_wide_sweep_runs_on_the_accelerator(tmp_path):
    agent = load_config(CUE_RUN).agent
    seeds = list(range(-(-agent.accelerator_threshold // agent.training_width)))
    result = jaxagents.sweep(CUE_RUN, SHORT | {"sweep.seed": seeds}, out=tmp_path)
    assert {row["status"] for row in result.results} == {"finished"}
    run_directory = next(tmp_path.glob("points/*/summary.json")).parent
    assert jaxagents.load(run_directory).summary["device"] == devices.description()


@needs_accelerator
def test_mario_gives_the_same_results_on_both_platforms(tmp_path):
    for device, expected in (("cpu", "2 x cpu"), (ACCELERATOR, devices.description())):
        result = jaxagents.evaluate("forward-jumping", {"env.difficulty": 3, "run.device": device})
        assert (result.wins, result.device) == (446, expected)
    assert jaxagents.watch("forward", out=tmp_path / "episode.gif")["steps"] > 0


@needs_accelerator
def test_one_ctw_sequence_runs_on_the_cpu():
    bits = jax.device_put(np.arange(64) % 3 // 2, jax.devices()[0])
    tree, probabilities = aixi.ContextTree.empty().update(bits)
    for result in (tree.nodes, probabilities, tree.predict(), aixi.predict_sequence(bits)):
        assert {device.platform for device in result.devices()} == {"cpu"}
    traced = jax.jit(aixi.predict_sequence)(bits)
    assert traced.devices() == bits.devices()
    np.testing.assert_allclose(traced, probabilities, atol=2e-6)


@pytest.mark.parametrize("game_count", [None, 2, jobs.GYMNASIUM_THRESHOLD])
@needs_accelerator
def test_gymnasium_games_are_placed_by_their_count(game_count):
    pytest.importorskip("gymnasium")
    from jaxagents.interop.gymnasium import GymnasiumEnv, GymnasiumVectorEnv

    env = GymnasiumVectorEnv("cue", game_count) if game_count else GymnasiumEnv("cue")
    env.reset(seed=0)
    for _ in range(30):
        env.step(env.action_space.sample())
    platforms = {d.platform for leaf in jax.tree.leaves(env._carry) for d in leaf.devices()}
    assert platforms == {ACCELERATOR if game_count == jobs.GYMNASIUM_THRESHOLD else "cpu"}
