import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxagents
from jaxagents import Spec
from jaxagents.agents import MLP, Adam, Convolution, PerAction, QNet
from jaxagents.agents.tabular.features import Features
from jaxagents.runs.config import load_config
from tests.toys import Corridor, NoisyCue

KEY = jax.random.key(0)
SMALL = QNet(lanes=16, steps=40, batch_size=64, value_scale=1, optimizer=Adam(learning_rate=0.01))
iterate = jax.jit(QNet.iterate)


def learn(agent, env, iterations):
    state, rows = agent.init(env, KEY), []
    for key in jax.random.split(KEY, iterations):
        state, metrics = iterate(agent, env, state, key)
        rows.append(metrics)
    return state, rows


@pytest.mark.parametrize(
    ("network", "optimizer"),
    [
        (MLP(), SMALL.optimizer),
        (PerAction(), SMALL.optimizer),
        (MLP(layers=0), optax.sgd(0.1, momentum=0.9)),
    ],
)
def test_the_network_reaches_the_optimal_values(network, optimizer):
    env = Corridor()
    agent = SMALL.replace(
        network=network, optimizer=optimizer, rule="watkins", epsilon=0.5, epochs=600
    )
    state, rows = learn(agent.replace(score_games=0), env, 12)
    keys = jax.vmap(Features(env.observation_spec).key)(jnp.arange(env.length))
    values = agent.initial_values(env, state.model, keys)
    np.testing.assert_allclose(values, env.optimal_values(0.9), atol=0.02)
    assert rows[-1]["fit_error"] < 0.02 < rows[0]["fit_error"]


@pytest.mark.slow
def test_the_network_generalises_where_the_table_cannot():
    state, rows = learn(SMALL.replace(gamma=0, epsilon=0.3, evaluation_epsilon=0), NoisyCue(), 25)
    assert rows[-1]["network_return"] == rows[-1]["combined_return"] == 12
    assert rows[-1]["table_return"] == pytest.approx(4, abs=1.5)
    assert rows[-1]["steps"] == SMALL.lanes * SMALL.steps  # without the scoring games
    assert state.table.used <= SMALL.most_new_states  # cleared for every batch


def test_new_states_get_zeros_in_the_first_batch_and_the_networks_values_later():
    env, agent = NoisyCue(), SMALL.replace(alpha=0, value_scale=7, score_games=0)
    first = learn(agent, env, 1)[0]
    assert not first.values.any()
    second = iterate(agent, env, first, KEY)[0]
    count, inputs = int(second.table.used), jax.vmap(Features(env.observation_spec).one_hot)
    network = jax.vmap(lambda x: MLP(num_actions=3).apply(first.model.variables, x))
    np.testing.assert_allclose(
        second.values[:count], 7 * network(inputs(second.table.keys[:count])), atol=1e-4
    )


def test_separate_networks_share_no_weight_and_a_convolution_sees_the_window():
    inputs = Features([Spec((4, 4), jnp.uint8, 0, 5), Spec((), bool, 0, 1)]).one_hot(
        jnp.zeros(2, jnp.uint32)
    )
    network = PerAction(num_actions=3)
    gradient = jax.grad(lambda v: network.apply(v, inputs)[1])(network.init(KEY, inputs))
    assert all(leaf[1].any() and not leaf[::2].any() for leaf in jax.tree.leaves(gradient))
    variables = Convolution(num_actions=3, channels=5).init(KEY, inputs)
    assert variables["params"]["Conv_0"]["kernel"].shape == (3, 3, 6, 5)


@pytest.mark.slow
def test_a_run_can_start_from_another(tmp_path):
    config = {
        "env": NoisyCue(),
        "agent": SMALL.replace(gamma=0, epsilon=0.3),
        "run": {"iterations": 25},
    }
    first = jaxagents.train(config, out=tmp_path / "first")
    overrides = {"run.start_from": str(first.path), "run.iterations": 1}
    second = jaxagents.train(config, overrides, out=tmp_path / "second")
    assert first.metrics["mean_return"][0] < 5 < 9 < second.metrics["mean_return"][0]
    assert jaxagents.evaluate(first, ["agent.policy=table"]).mean_return < 5


def test_a_convolution_reads_one_hot_channels():
    inputs = Features(Spec((4, 4, 3), jnp.int32, 0, 1)).one_hot(jnp.zeros(2, jnp.uint32))
    variables = jax.eval_shape(Convolution(num_actions=3, channels=5).init, KEY, inputs)
    assert variables["params"]["Conv_0"]["kernel"].shape == (3, 3, 3 * 2, 5)


@pytest.mark.slow
def test_a_convolution_trains_on_breakout():
    pytest.importorskip("gymnax")
    env = jaxagents.make("gymnax", id="Breakout-MinAtar", whole_numbers=True)
    agent = SMALL.replace(network="convolution", score_games=0)
    agent.check(env)
    metrics = learn(agent, env, 2)[1][-1]
    assert not any(metrics["faults"].values())
    assert 0 < metrics["fit_error"] < 10


@pytest.mark.parametrize("name", ["aixi", "q-lambda", "qnet"])
def test_a_gymnax_task_gets_its_own_advice(name):
    pytest.importorskip("gymnax")
    with pytest.raises(jaxagents.InputError, match=r"set env\.whole_numbers=true$") as error:
        load_config({"env": "gymnax", "agent": name})
    assert "mario" not in str(error.value).lower()
