from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.agents import RandomAgent
from jaxagents.cli import reports
from jaxagents.core import rollout
from jaxagents.core.evaluation import Player
from jaxagents.kernels import devices
from tests.toys import CUE_RUN, Corridor, Cue

ENV = Cue(shortest=1, longest=90)


def rows_of(seeds, **options):
    batches = []
    result = jaxagents.evaluate("random", env=ENV, seeds=seeds, on_rows=batches.append, **options)
    return result, {name: np.concatenate([rows[name] for rows in batches]) for name in batches[0]}


def test_a_random_player_gets_a_third_and_only_live_steps_count():
    result, rows = rows_of(range(-10, 9000))  # several batches, and an odd rest
    assert rows["seed"].tolist() == list(range(-10, 9000))
    np.testing.assert_array_equal(rows["steps"], rows["rounds"])
    assert result.costs.steps == rows["rounds"].sum()
    assert result.mean_return == pytest.approx(rows["return"].mean())
    low, high = result.means["return"].interval
    assert low - 0.1 < 45.5 / 3 < high + 0.1


def test_an_episode_is_the_same_alone_and_in_any_batch():
    everything, few = rows_of(range(5000))[1], rows_of(range(4090, 4101))[1]
    np.testing.assert_array_equal(everything["return"][4090:4101], few["return"])
    player = Player(ENV, RandomAgent(), ())
    advance = jax.jit(lambda episode: rollout.advance(ENV, player.policy, episode))
    for seed, expected in zip(few["seed"], few["return"], strict=True):
        episode = player.episode(jnp.int32(seed), jnp.int32(0))
        while not episode.done:
            episode = advance(episode)
        assert episode.total_reward == expected


def test_repeats_and_the_top_level_seed_give_new_random_numbers():
    once, twice = rows_of(range(50))[1], rows_of(range(50), repeats=2)[1]
    assert twice["repeat"].tolist() == [0, 1] * 50
    np.testing.assert_array_equal(twice["return"][::2], once["return"])
    assert (twice["return"][1::2] != once["return"]).mean() > 0.8
    assert (rows_of(range(50), overrides=["seed=1"])[1]["return"] != once["return"]).mean() > 0.8


@pytest.mark.parametrize("seeds", [range(5, 5), range(0, 10, 2), range(2**31 + 1), [1, 2]])
def test_bad_seeds(seeds):
    with pytest.raises(InputError, match="seed"):
        jaxagents.evaluate("random", env=ENV, seeds=seeds)


def test_an_episode_that_never_ends_is_an_error(monkeypatch):
    monkeypatch.setattr(rollout, "LONGEST_EPISODE", 1000)
    with pytest.raises(InputError, match="must truncate"):
        jaxagents.evaluate("random", env=Corridor(length=60_000, max_steps=10**9), seeds=range(2))


@pytest.mark.skipif(not devices.on_cpu(), reason="accelerators have memories of their own")
def test_cpu_devices_share_one_copy_of_a_table():
    table = devices.read_only(np.arange(100_001, dtype=np.float32)[1:])
    assert len(table.addressable_shards) == 2
    assert len({shard.data.unsafe_buffer_pointer() for shard in table.addressable_shards}) == 1


def make_summarizing_env(summarize):
    return type("Custom", (Cue,), {"summary": lambda self, state: summarize(state)})(shortest=1)


def test_an_environment_without_won_has_no_wins():
    result = rows_of(range(50))[0]
    assert result.wins is None
    assert not [name for name in result.as_dict() if name.startswith("win")]
    assert "win" not in reports.evaluation(result.as_dict())


def test_repeats_do_not_narrow_the_interval():
    class Levels(Cue):
        def reset_to(self, seed, key):
            return self.reset(jax.random.key(seed))

        def summary(self, state):
            return {"won": state.rounds > 6, "rounds": state.rounds}

    once, often = (
        jaxagents.evaluate("random", env=Levels(shortest=1), seeds=range(9), repeats=n).as_dict()
        for n in (1, 700)
    )
    assert (often["wins"], often["distinct_levels"]) == (700 * once["wins"], 9)
    for name in ("win_rate_interval", "mean_rounds_interval"):
        assert often[name] == pytest.approx(once[name])


def test_named_seeds():
    assert rows_of("test:5")[1]["seed"].tolist() == [0, 1, 2, 3, 4]
    assert rows_of("tuning:2")[1]["seed"].tolist() == [1000, 1001]
    with pytest.raises(InputError, match="exceeds the environment's 1,000 test seeds"):
        rows_of("test:1001")


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        *(
            ({key: 1}, f"Custom.summary has the key '{key}', which is reserved")
            for key in ("reward", "seed", "steps", "return", "repeat", "faults", "x_interval")
        ),
        ({"overflow": 2.5}, "'overflow'. must be a bool"),
        ({"position": np.zeros(2)}, r"'position'. must be a scalar, not of shape \(2,\)"),
        ({"name": "text"}, "'name'. must be a number"),
        ([1], "must return a dict"),
    ],
)
def test_invalid_summaries_are_refused_before_any_work(summary, message, tmp_path):
    env = make_summarizing_env(lambda state: summary)
    table = CUE_RUN | {"env": env, "sweep": {"seed": [0]}}
    with pytest.raises(InputError, match=message):
        jaxagents.evaluate("random", env=env)
    for command in (jaxagents.train, jaxagents.sweep):
        with pytest.raises(InputError, match=message):
            command(table, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_overflow_without_with_more_room_is_named():
    env = make_summarizing_env(lambda state: {"overflow": state.rounds > 3})
    with pytest.raises(InputError, match=r"set 'overflow'.* define with_more_room"):
        jaxagents.evaluate("random", env=env, seeds=range(9))


@pytest.mark.slow
def test_a_path_is_a_directory_even_with_the_name_of_a_built_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="random is not a run folder"):
        jaxagents.evaluate(Path("./random"))
    run = jaxagents.train(CUE_RUN, out="random")
    assert jaxagents.evaluate(Path("./random")).mean_return == run.summary["mean_return"] == 12
    assert "wins" not in run.summary
    assert "played 1,000 episodes, with mean return 12.0" in reports.training(run)
