import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.agents import MLP, CmaEs, Evolution, Genetic, OpenEs
from jaxagents.runs.benchmarks import learner_speed
from tests.toys import Cue, Linear, seeing

KEY = jax.random.key(0)
PERFECT = {"params": {"Dense_0": {"kernel": jnp.eye(3)[None]}}}  # a stack of one


def test_the_better_half_stays_and_each_gets_one_mutated_copy():
    genomes = jnp.arange(6.0)[:, None] * jnp.ones(20_000)
    fitness = jnp.array([5.0, 1, 9, 7, 0, 2])
    after = Genetic(sigma=0.25).tell(genomes, genomes, fitness, KEY)
    np.testing.assert_array_equal(after[:3], genomes[jnp.array([2, 3, 0])])
    noise = after[3:] - after[:3]
    np.testing.assert_allclose(
        [noise.mean(axis=1), noise.std(axis=1)], [[0] * 3, [0.25] * 3], atol=0.01
    )


@pytest.mark.parametrize("hidden", [5, 10])
def test_the_papers_population(hidden):
    env, agent = (
        jaxagents.make("mario", observation="window"),
        Evolution(network=MLP(hidden=hidden)),
    )
    genomes = agent.init(env, KEY).strategy
    assert genomes.shape == (100, 101 * hidden + (hidden + 1) * hidden + (hidden + 1) * 8)
    np.testing.assert_allclose([genomes.mean(), genomes.std()], [0, 0.5], atol=0.01)


@pytest.mark.parametrize(
    "strategy", [Genetic(sigma=0.5), CmaEs(sigma=0.5), OpenEs(sigma=0.5, learning_rate=0.1)]
)
def test_every_strategy_learns_the_known_best_policy(strategy):
    if not isinstance(strategy, Genetic):
        pytest.importorskip("evosax")
    env, agent = Cue(), Evolution(population=20, levels=3, network=MLP(hidden=5), strategy=strategy)
    state, iterate, means = agent.init(env, KEY), jax.jit(Evolution.iterate), []
    for key in jax.random.split(KEY, 80):
        state, metrics = iterate(agent, env, state, key)
        means.append(float(metrics["mean_fitness"]))  # waits, as the training loop does
    assert means[0] < 6 < 8 < means[-1]
    act = jax.vmap(lambda cue: agent.act(env, state, (), seeing(cue), KEY)[0])
    assert act(jnp.eye(3)).tolist() == [0, 1, 2]


def test_genomes_share_their_levels_and_each_generation_draws_new_ones():
    env, agent = Cue(shortest=1, longest=1000), Evolution(population=4, levels=5, network=Linear())
    genomes = agent.init(env, KEY).strategy
    first, second = (agent.play(env, genomes, key)["rounds"] for key in jax.random.split(KEY))
    assert (first == first[0]).all()
    assert len({*first[0].tolist(), *second[0].tolist()}) == 10


@pytest.mark.slow
def test_the_two_epsilons_are_apart():
    env = Cue(shortest=3000, longest=3000)
    agent = Evolution(population=2, network=Linear(), strategy=Genetic(sigma=0), epsilon=0.3)
    state = agent.init_from(env, PERFECT, KEY)
    assert agent.iterate(env, state, KEY)[1]["mean_fitness"] / 3000 == pytest.approx(0.8, abs=0.02)

    def share_right(agent):
        act = jax.vmap(lambda key: agent.act(env, state, (), seeing(jnp.eye(3)[1]), key)[0])
        return (act(jax.random.split(KEY, 20_000)) == 1).mean()

    assert share_right(agent) == 1
    assert share_right(agent.replace(evaluation_epsilon=0.03)) == pytest.approx(0.98, abs=0.004)


def test_unsuitable_networks_and_sizes_are_refused():
    with pytest.raises(InputError, match="must give 3 scores"):
        Evolution(network=nn.Dense(4)).check(Cue())
    with pytest.raises(InputError, match=r"no .* array to convolve"):
        Evolution(network="convolution").check(Cue())
    with pytest.raises(InputError, match="weights must be at most"):
        Evolution(network=MLP(hidden=10_000)).check(Cue())
    with pytest.raises(InputError, match="saved policy"):
        Evolution().init_from(Cue(), PERFECT, KEY)
    with pytest.raises(InputError, match="population: must be even"):
        Evolution(population=7)


@pytest.mark.slow
def test_the_papers_ga_wins_level_456_in_four_of_five_seeds():
    assert next(learner_speed.ga()).rate >= 4


def test_it_can_maximise_the_return_and_evaluate_its_centre():
    class Contrary(Cue):
        def summary(self, state):
            return {"fitness": jnp.float32(-1)}

    settings = {"population": 4, "network": "linear", "strategy": "open-es"}
    agent, env = Evolution(maximize_return=True, evaluate_centre=True, **settings), Contrary()
    state, metrics = jax.jit(Evolution.iterate)(
        agent, env, agent.init(env, jax.random.key(0)), jax.random.key(1)
    )
    assert metrics["mean_fitness"] >= 0
    state = state._replace(strategy=state.strategy.replace(mean=jnp.eye(3)[::-1].ravel()))
    step = env.reset(jax.random.key(0))[1]
    for cue in range(3):
        seen = step._replace(observation=jnp.eye(3)[cue])
        assert agent.act(env, state, (), seen, jax.random.key(0))[0] == 2 - cue


@pytest.mark.parametrize(
    "compute_fitness",
    [
        pytest.param(lambda genomes: jnp.zeros(len(genomes)), id="tied"),
        pytest.param(lambda x: -((x - 1) ** 2).sum(axis=1), id="converged", marks=pytest.mark.slow),
    ],
)
def test_cma_es_stays_finite_once_fitness_stops_changing(compute_fitness):
    pytest.importorskip("evosax")
    strategy = CmaEs()

    def run_generation(state, key):
        genomes, state = strategy.ask(state, 16, key)
        return strategy.tell(state, genomes, compute_fitness(genomes), key), genomes

    start = jax.jit(lambda: strategy.init(jnp.zeros((1, 10)), 16, KEY))()
    genomes = jax.lax.scan(run_generation, start, jax.random.split(KEY, 5000))[1]
    assert np.isfinite(genomes).all()
    assert np.std(genomes[30], axis=0).mean() > 1e-3


@pytest.mark.parametrize("strategy", [CmaEs(), OpenEs()])
def test_evosax_keeps_32_bits_and_full_precision(strategy):
    pytest.importorskip("evosax")

    def run_generation():
        state = strategy.init(jnp.zeros((1, 3), jnp.float32), 4, KEY)
        genomes, state = strategy.ask(state, 4, KEY)
        return genomes, strategy.tell(state, genomes, genomes[:, 0], KEY)

    with jax.enable_x64():
        program = jax.make_jaxpr(run_generation)()
    assert {value.dtype.name for value in program.out_avals} == {"float32", "int32"}
    assert str(program).count("dot_general") * 2 == str(program).count("HIGHEST") > 0
