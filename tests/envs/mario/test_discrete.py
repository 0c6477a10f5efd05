"""The paper's discrete state, against a plain reading of the recorded grids."""

import jax
import numpy as np
import pytest

from jaxagents.envs import mario
from jaxagents.envs.mario.discrete import Discrete
from tests.envs.mario import recordings

ENCODINGS = [
    Discrete(velocity="x"),
    Discrete(size=7),
    Discrete(size=8, behind=2, classes="questions"),
]


@pytest.fixture(scope="module")
def played():
    episodes = recordings.episodes(recordings.SUBSET)
    keys = np.array([np.resize(episode["keys"][1:], 300) for episode in episodes])

    def play(settings, time_limit, mode, keys):
        game = mario.start(mario.generate_level(*settings, max_length=320), time_limit, mode)
        return jax.lax.scan(lambda g, k: (mario.tick(g, k), [e(g) for e in ENCODINGS]), game, keys)[
            1
        ]

    columns = [
        recordings.column(episodes, name)
        for name in (*recordings.LEVEL_SETTINGS, "time_limit", "start_mode")
    ]
    return episodes, jax.device_get(jax.jit(jax.vmap(play))(columns[:4], *columns[4:], keys))


def plain_class(scene, sprite, classes):
    if sprite == 7:
        return 3 if classes == "bullets" else 1
    if sprite in (8, 9, 10):
        return 2
    if 1 <= sprite <= 11:
        return 1
    if scene == 3 or sprite in (12, 13):
        return 4
    if scene == 1 and classes == "questions":
        return 3
    return 5 if scene else 0


@pytest.mark.parametrize("number", range(len(ENCODINGS)))
def test_every_feature(played, number):
    encoding, episodes, views = ENCODINGS[number], played[0], played[1][number]
    top, left, size = 11 - encoding.size // 2, 11 - encoding.behind, encoding.size
    classes = np.array([[plain_class(a, b, encoding.classes) for b in range(15)] for a in range(7)])
    for i, episode in enumerate(episodes):
        ticks = min(len(episode["keys"]), 300)
        scene, sprites, vx, vy = (
            episode[name][:ticks] for name in ("scene", "sprites", "vx", "vy")
        )
        vy = vy * (1 - episode["on_ground"][:ticks])
        expected = [
            classes[scene, sprites][:, top : top + size, left : left + size],
            np.isin(scene[:, 11:, left : left + 10], (0, 3)).all(axis=1),
            episode["may_jump"][:ticks],
            episode["mode"][:ticks] == 2,
            np.searchsorted(
                (-5.5, -0.5, 0.5, 3, 5.5) if encoding.velocity == "x" else (0.5, 5.5), vx
            ),
            np.searchsorted(() if encoding.velocity == "x" else (-3, 3), vy),
        ]
        for ours, theirs in zip(views, expected, strict=True):
            np.testing.assert_array_equal(ours[i, :ticks], theirs)
    for values, spec in zip(views, encoding.spec, strict=True):
        assert (values.dtype, len(np.unique(values))) == (
            spec.dtype,
            spec.high + 1,
        )  # every bin is used
