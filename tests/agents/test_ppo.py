import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError, Spec
from jaxagents.agents import PPO, Pooling, Vision, inputs, ppo
from jaxagents.core import registry
from jaxagents.kernels import devices
from tests import toys

KEY = jax.random.key(0)


def trained(agent, env, iterations):
    state, iterate = jax.jit(PPO.init)(agent, env, KEY), jax.jit(PPO.iterate)
    for number in range(iterations):
        state = jax.device_put(state, devices.replicated())
        state, metrics = jax.block_until_ready(iterate(agent, env, state, jax.random.key(number)))
    return state, metrics


def test_advantages_equal_their_definition():
    random = np.random.default_rng(0)
    reward, value, following = random.normal(size=(3, 12)).astype(np.float32)
    done, errors = random.random(12) < 0.3, reward + 0.9 * following - value
    ends = [next((end for end in range(t, 12) if done[end]), 11) for t in range(12)]
    wanted = [sum(0.45 ** (k - t) * errors[k] for k in range(t, ends[t] + 1)) for t in range(12)]
    found = ppo.advantages(reward, value, following, done, 0.9, 0.5)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_it_learns_the_best_walk_and_its_values_across_truncations():
    env = toys.Corridor(length=4, max_steps=5)  # most early walks are cut short
    agent = PPO(lanes=32, steps=16, gamma=0.8, entropy_weight=0.0, shared=True)
    state, metrics = trained(agent, env, 120)
    assert metrics["mean_return"] > 0.99
    read = jax.vmap(lambda place: agent._read(env, state.learner.variables, place))
    log_chances, values = read(jnp.arange(4))
    assert log_chances.argmax(axis=1).tolist() == [2] * 4
    scaled = values * jnp.sqrt(state.learner.squared_return)
    np.testing.assert_allclose(scaled, env.optimal_values(0.8).max(axis=1), atol=0.05)

    env = toys.Corridor(length=4, max_steps=1)  # every step is cut, and staying costs for ever
    agent = agent.replace(entropy_weight=100.0)
    state, _ = trained(agent, env, 120)
    value = agent._read(env, state.learner.variables, jnp.int32(0))[1]
    assert value * jnp.sqrt(state.learner.squared_return) < 1.5 * -0.1 / 3


def test_devices_share_the_lanes_without_changing_the_result():
    agent, env = PPO(lanes=5, steps=8, minibatches=2, optimizer="sgd"), toys.Cue(shortest=3)
    state = agent.init(env, KEY)
    both = jax.jit(PPO.iterate)(agent, env, state, KEY)
    one = devices.mesh(jax.devices()[:1])
    whole = jax.sharding.PartitionSpec()
    alone = jax.shard_map(PPO.iterate, mesh=one, in_specs=whole, out_specs=whole, check_vma=False)
    alone = jax.jit(alone)(agent, env, state, KEY)
    for ours, theirs in zip(
        *(jax.tree.leaves((s.learner, m)) for s, m in (both, alone)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shared", [False, True])
def test_its_policy_starts_evolution_and_itself(shared):
    agent, env, seen = PPO(lanes=2, shared=shared), toys.Cue(), jnp.array([0.0, 1, 0])
    state = agent.init(env, KEY)
    parameters = agent.parameters(env, state)
    again = agent.init_from(env, parameters, jax.random.key(1))
    chances = [agent._read(env, s.learner.variables, seen)[0] for s in (state, again)]
    np.testing.assert_allclose(*chances, atol=1e-6)
    evolution = jaxagents.agents.Evolution(population=2, network=agent.network)
    variables = evolution.variables(env, evolution.init_from(env, parameters, KEY).best)
    scores = agent.network.clone(num_actions=3).apply(variables, seen)
    np.testing.assert_allclose(jax.nn.log_softmax(scores), chances[0], atol=1e-6)


def test_inputs_follow_the_spec():
    spec = [Spec((), jnp.int32, 1, 3), Spec((), jnp.int32, 0, 100), Spec((), jnp.float32, -99, 99)]
    category, wide, measure = inputs.encoded(spec, [jnp.int32(2), jnp.int32(6), -jnp.e + 1])
    assert (category.tolist(), wide.tolist()) == ([0, 1, 0], [0, 1, 1, 0, 0, 0, 0])
    assert measure == pytest.approx(-1)
    assert inputs.encoded(spec[2], 50.0) == 50
    assert inputs.encoded(Spec((1, 1, 1), jnp.uint8, 0, 255), jnp.uint8([[[255]]])) == 1


def test_pooling_ignores_order_and_absent_items():
    network, items = Pooling(num_actions=2), jax.random.normal(KEY, (3, 4))
    variables = network.init(KEY, items)
    padded = jnp.concatenate([jnp.zeros((2, 4)), items[::-1]])
    np.testing.assert_allclose(*(network.apply(variables, x) for x in (items, padded)), atol=1e-6)


def test_what_suits_it():
    PPO().check(jaxagents.make("mario"))
    PPO(network=Vision()).check(jaxagents.make("mario", observation="pixels"))
    with pytest.raises(InputError, match=r"no .* picture"):
        PPO(network=Vision()).check(toys.Cue())
    with pytest.raises(InputError, match=r"minibatches: must divide agent\.steps"):
        PPO(steps=10)


@pytest.mark.slow
def test_it_learns_an_endless_game(tmp_path):
    config = {"env": {"name": "kuhn-poker"}, "agent": {"name": "ppo", "gamma": 0.0}}
    run = jaxagents.train(config, ["run.iterations=40", "run.picture=false"], out=tmp_path)
    assert run.summary["mean_reward"] == pytest.approx(1 / 18, abs=0.005)


@pytest.mark.slow
def test_a_single_sample_an_iteration_learns():
    agent = PPO(lanes=1, steps=1, minibatches=1, gamma=0.0)
    env = jaxagents.make("coin-flip", bias=1.0)
    variables = trained(agent, env, 500)[0].learner.variables
    assert jnp.exp(agent._read(env, variables, jnp.int32(1))[0][1]) > 0.9


@pytest.mark.slow
def test_matmul_precision_applies_to_every_product_of_training():
    agent, env = PPO(lanes=2, matmul_precision="highest"), toys.Cue()
    program = str(jax.make_jaxpr(agent.iterate)(env, agent.state_shapes(env), KEY))
    assert program.count("dot_general") * 2 == program.count("HIGHEST") > 0


class Brightness(toys.Cue):
    """Shows its cue as one pixel."""

    observation_spec = Spec((1, 1, 1), jnp.uint8, 0, 255)

    def _step(self, state, reward):
        state, step = super()._step(state, reward)
        return state, step._replace(observation=jnp.full((1, 1, 1), 127 * state.cue, jnp.uint8))


@pytest.mark.slow
def test_start_from_carries_the_input_encoding(tmp_path, monkeypatch):
    monkeypatch.setitem(registry._REGISTRY["env"], "brightness", Brightness)
    network = {"name": "mlp", "hidden": 8}
    agent = {"name": "ppo", "lanes": 16, "steps": 16, "minibatches": 2, "network": network}
    agent |= {"gamma": 0, "optimizer": {"name": "adam", "learning_rate": 0.01}}
    source = jaxagents.train({"env": "brightness", "agent": agent}, out=tmp_path / "source")
    agent = {"name": "evolution", "population": 2, "network": network, "strategy": {"sigma": 0}}
    table = {"env": "brightness", "agent": agent}
    table["run"] = {"iterations": 1, "start_from": str(source.path)}
    run = jaxagents.train(table, out=tmp_path / "run")
    assert run.summary["mean_return"] == source.summary["mean_return"] == 12
    with pytest.raises(InputError, match=r"input_encoding: is raw, but .* with normalized"):
        jaxagents.train(table, ["agent.input_encoding=raw"], out=tmp_path / "refused")
    shutil.rmtree(source.path)
    assert jaxagents.evaluate(run.path).mean_return == 12
