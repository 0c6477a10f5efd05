import jax.numpy as jnp

from jaxagents import Agent
from jaxagents.agents import PPO
from jaxagents.runs import checkpoints
from tests.toys import Cue


class GrowingAgent(Agent):
    def init(self, env, key):
        return jnp.zeros(2)

    def has_room(self, env, state):
        return len(state) >= 4

    def make_room(self, env, state):
        return jnp.tile(state, 2)


def test_an_agent_with_make_room_reopens_with_longer_arrays(tmp_path):
    agent, env = GrowingAgent(), Cue()
    checkpoints.save(tmp_path / "state", agent.make_room(env, agent.init(env, None)), {})
    state = checkpoints.restore(tmp_path / "state", agent.state_shapes(env), agent.grows)[0]
    assert len(state) == 4
    assert not PPO.grows
