"""The guess beside the coin."""

import numpy as np
from jax import Array

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import Picture, enlarged, layers
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.pictures.duel import duel
from jaxagents.envs.small.rules.coin import CoinState


def render(state: CoinState) -> Array:
    last = state.last
    guesses = [enlarged(text(side, "white"), 4) for side in "01"]
    coins = [_coin("0", "ice", "silver", "iron"), _coin("1", "yellow", "gold", "copper shade")]
    verdict = canvas.caption((last.reward > 0, "RIGHT!", "lime"), (True, "WRONG", "red"))
    scene = duel(last, ("GUESS", guesses), ("COIN", coins), verdict)
    return canvas.finished(scene, last, ("GUESS 0", "GUESS 1"))


def _coin(side: str, shine: str, metal: str, shade: str) -> Picture:
    y, x = canvas.centred_grid(52, 52)
    radius = np.hypot(y, x)
    disc = layers(
        (radius < 26, shade),
        (np.hypot(y + 1, x + 1) < 24.5, shine),
        (radius < 21, shade),
        (np.hypot(y - 0.5, x - 0.5) < 20.3, metal),
    )
    return canvas.on(disc, enlarged(text(side, shade), 4))
