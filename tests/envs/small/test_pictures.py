import jax
import numpy as np
import pytest

import jaxagents
from jaxagents.envs.art.font import text
from jaxagents.envs.small.rules.basics import Cycle
from tests.envs.small.playing import NAMES, pick, random_play

SCENE_ROWS = 276
HIDDEN = {
    **dict.fromkeys(
        ("maze-1d", "cheese-maze", "grid-4x4"), lambda s: s._replace(cell=np.int32(s.cell == 0))
    ),
    "tiger": lambda s: s._replace(door=3 - s.door, previous_door=3 - s.previous_door),
    "extended-tiger": lambda s: s._replace(standing=~s.standing),
    "kuhn-poker": lambda s: s._replace(
        hand=s.hand._replace(opponent_card=3 - s.hand.card - s.hand.opponent_card)
    ),
    "pacman": lambda s: s._replace(world=s.world._replace(ghosts=s.world.ghosts + 1)),
}


@pytest.mark.parametrize("name", NAMES)
def test_pictures_follow_the_game(name):
    env, states = jaxagents.make(name), pick(random_play(name), (0, slice(12)))
    frames = np.asarray(jax.vmap(env.render)(states))
    assert (frames.shape, frames.dtype) == ((12, 320, 320, 3), np.uint8)
    for n, frame in enumerate(frames):
        np.testing.assert_array_equal(env.render(pick(states, n)), frame)
        assert pick(states.last, n) == pick(states.last, n - 1) or (frame != frames[n - 1]).any()
    assert len({frame[:SCENE_ROWS].tobytes() for frame in frames}) > 2


@pytest.mark.parametrize("name", HIDDEN)
def test_pictures_show_what_the_agent_cannot_see(name):
    env, state = jaxagents.make(name), pick(random_play(name), (0, 0))
    changed = np.asarray(env.render(state) != env.render(HIDDEN[name](state)))
    assert changed[:SCENE_ROWS].any()
    assert not changed[SCENE_ROWS:].any()


@pytest.mark.parametrize(
    ("action", "observation", "reward", "line"),
    [(0, 0, 0, "UP00"), (3, 65535, -60, "LEFT65535-60"), (2, 1000, 109, "DOWN1000+109")],
)
def test_the_last_cycle_is_spelt_out(action, observation, reward, line):
    last = Cycle(np.int32(action), np.int32(observation), np.float32(reward))
    state = pick(random_play("pacman"), (0, 0))._replace(last=last)
    pixels = np.asarray(jaxagents.make("pacman").render(state))[302:316:2, ::2]
    ink, expected = (pixels != pixels[0, 0]).any(axis=-1), text(line, "white") > 0
    np.testing.assert_array_equal(ink[:, ink.any(axis=0)], expected[:, expected.any(axis=0)])
