"""The scene of a game whose observation is the other side's move."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import Picture, enlarged
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.rules.basics import Cycle

Side = tuple[str, Sequence[Picture]]  # a title, and a picture for each move
_TITLE_ROW, _MOVE_ROW, _VERDICT_ROW = 14, 56, 107


def duel(last: Cycle, ours: Side, theirs: Side, verdict: Array) -> Array:
    scene, played = jnp.asarray(canvas.plain("rock shade")), canvas.played(last)
    unknown = enlarged(text("?", "steel"), 4)
    for (title, moves), move, column in ((ours, last.action, 42), (theirs, last.observation, 118)):
        cards = [
            canvas.on(canvas.panel(66, 66, "rock", "rock shine"), p) for p in (*moves, unknown)
        ]
        card = canvas.one_of(cards, jnp.where(played, move, len(moves)))
        scene = canvas.draw(scene, card, _MOVE_ROW, column)
        scene = canvas.draw(scene, text(title, "silver"), _TITLE_ROW, column)
    large = verdict.repeat(2, axis=0).repeat(2, axis=1)
    return canvas.draw(scene, large, _VERDICT_ROW, canvas.MIDDLE, when=played)
