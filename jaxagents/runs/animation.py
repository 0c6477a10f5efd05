"""One evaluation episode as a GIF."""

import collections
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from PIL import Image

from jaxagents.core import programs
from jaxagents.core.env import Env
from jaxagents.core.evaluation import Player, check_summaries
from jaxagents.core.summaries import enlarge_env
from jaxagents.runs.replay import CHUNK, Replay

MOST_FRAMES = 3000  # a longer episode skips frames evenly
_LAST_FRAME_MS = 1500


def _whole(states: Any) -> Any:
    return jax.tree.map(lambda rows: rows[0], states)


@jax.jit
def _render(env: Env, states: Any) -> Array:
    return lax.map(env.render, states)


def write_gif(player: Player, seed: int, file: Path) -> dict[str, Any]:
    """Play the episode that `evaluate` plays for this seed. Returns its outcome."""
    if not player.env.has_pictures():
        player.env.render(None)  # says so before anything is compiled
    check_summaries(player)
    replay = Replay(player, seed, 1, _whole)
    [(states, outcomes)] = collections.deque(replay, maxlen=1)
    outcome = {name: values[0] for name, values in outcomes.items()}
    if outcome.pop("overflow", False):
        return write_gif(player._replace(env=enlarge_env(player.env)), seed, file)

    steps = int(outcome["steps"])
    shown = {*range(0, steps, math.ceil(max(steps, 1) / MOST_FRAMES)), steps}
    first, *rest = _frames(replay, programs.compiled(_render, replay.player.env, states), shown)
    pace = 10 * max(2, round(100 / player.env.frames_per_second))  # GIFs count in hundredths
    durations = [pace] * len(rest) + [_LAST_FRAME_MS]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    named = {name: names[outcome[name]] for name, names in player.env.labels.items()}
    return {name: value.item() for name, value in outcome.items()} | named


def _frames(replay: Replay, render: Any, shown: set[int]) -> Iterator[Image.Image]:
    for number, (states, _) in enumerate(replay):
        if wanted := [offset for offset in range(CHUNK) if CHUNK * number + offset in shown]:
            yield from map(_indexed, np.asarray(render(replay.player.env, states))[wanted])


def _indexed(pixels: np.ndarray) -> Image.Image:
    """With its exact colours if a GIF can hold them. Pillow's choice is slow and blends some."""
    image = Image.fromarray(pixels)
    if (counts := image.getcolors(256)) is None:
        return image.quantize(dither=Image.Dither.NONE)
    palette = np.array(sorted(colour for _, colour in counts), np.uint8)
    numbers = np.empty(2**24, np.uint8)  # only the pages that are written take memory
    numbers[_codes(Image.fromarray(palette[None]))] = np.arange(len(palette))
    indexed = Image.fromarray(numbers.take(_codes(image)))
    indexed.putpalette(palette.tobytes())
    return indexed


def _codes(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
