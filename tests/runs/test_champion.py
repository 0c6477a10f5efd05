import pytest

import jaxagents
from jaxagents.runs import champion
from jaxagents.runs.batch import first_checkpoint
from jaxagents.runs.config import load_config


def test_it_wins_on_unseen_levels():
    assert champion.WEIGHTS.stat().st_size <= 3e6
    assert jaxagents.evaluate("champion", ["env.difficulty=3"], seeds=range(1000)).wins >= 950


@pytest.mark.slow
def test_its_competition_score():
    assert jaxagents.compete("champion", 0).score >= 40_000


def test_its_config_describes_it():
    config, player = load_config("champion"), load_config({"agent": "champion"})
    assert config.agent.network.clone(num_actions=8) == champion.NETWORK
    assert (config.env.observation, config.env.action_repeat) == (
        player.env.observation,
        player.env.action_repeat,
    )
    assert config.env.level_seed is None  # so it drew no test level


def test_evolution_can_start_from_it():
    agent = {"name": "evolution", "population": 2, "network": champion.NETWORK}
    table = {"env": {"observation": "tracks"}, "agent": agent, "run": {"start_from": "champion"}}
    config = load_config(table)
    variables = config.agent.variables(config.env, first_checkpoint(config).state.best)
    shipped = champion.Champion().init(config.env, None)
    assert (variables["params"]["set_2_0"] == shipped["params"]["set_2_0"]).all()
