"""A whole Mario level as a PNG, with where agents went and how they ended."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageDraw

from jaxagents.core import programs
from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError, check_picture_name, check_range, check_seed
from jaxagents.core.evaluation import Player
from jaxagents.core.files import StrPath, replacing
from jaxagents.core.placement import place_rendering
from jaxagents.envs.mario import Level, MarioEnv, Status, render_level
from jaxagents.envs.mario.env import MarioState
from jaxagents.envs.mario.ids import TILE_SIZE
from jaxagents.runs.config import Overrides, get_requested_device, load_config, parse_overrides
from jaxagents.runs.playing import AgentSource, player_for
from jaxagents.runs.replay import Replay

WIDEST, MOST_PATHS = 4096, 1000  # columns; episodes of one agent
_WAIST = 8  # pixels above the feet
_COLOURS = ("#ff2d55", "#ffd60a", "#0a3dff", "#ff7a00", "#00e676", "#d500f9")
_INK = "#1e1a33"
_LEVEL_KEYS = ("level", "difficulty", "level_type", "length")


class Trail(NamedTuple):
    points: np.ndarray  # float32[steps + 1, 2]
    status: int


def draw(
    overrides: Overrides = (),
    *,
    out: StrPath,
    seed: int | None = None,
    agents: Sequence[AgentSource] = (),
    repeats: int = 1,
) -> dict[str, Any]:
    """Draw the level that `evaluate` plays for `seed`, and `repeats` episodes of each agent on it.

    The level is the first agent's, after the overrides, and only it takes the `agent.` ones.
    Returns the picture's size and each agent's wins.
    """
    check_picture_name(out, "png")
    check_range("repeats", repeats, 1, MOST_PATHS)
    agents = agents if isinstance(agents, list | tuple) else [agents]  # type: ignore[list-item]
    changes = parse_overrides(overrides)
    players = [player_for(agent, changes) for agent in agents[:1]]
    env = players[0].env if players else load_config({"agent": "random"}, changes).env
    if not isinstance(env, MarioEnv):
        raise InputError("only mario has levels to draw")
    changes = {key: value for key, value in changes.items() if not key.startswith("agent.")}
    changes |= {f"env.{key}": getattr(env, key) for key in _LEVEL_KEYS}
    players += [player_for(agent, changes) for agent in agents[1:]]
    seed = env.evaluation_seeds[0] if seed is None else seed
    check_seed("the seed", seed)
    first_agent = players[0].agent if players else None
    with place_rendering(first_agent, get_requested_device(changes)), replacing(Path(out)) as file:
        picture = _level_picture(env, seed)
        names = [_label(agent) for agent in agents]
        trails = [_trails(player, seed, repeats) for player in players]
        wins = [sum(trail.status == Status.WON for trail in own) for own in trails]
        pen = ImageDraw.Draw(picture)
        for own, colour in zip(trails, itertools.cycle(_COLOURS)):
            _draw_trails(pen, own, colour, picture.height)
        for row, (name, won, colour) in enumerate(zip(names, wins, itertools.cycle(_COLOURS))):
            label, y = f"{name}: {won} of {repeats} won", 6 + 20 * row
            pen.rectangle((56, y, 70, y + 14), colour, _INK)
            pen.text((76, y - 2), label, "white", font_size=15, stroke_width=2, stroke_fill=_INK)
        picture.save(file, "PNG")
    return {"seed": seed, "size": picture.size, "wins": dict(zip(names, wins, strict=True))}


def _label(agent: AgentSource) -> str:
    return type(agent).__name__ if isinstance(agent, Agent) else str(getattr(agent, "path", agent))


@jax.jit
def _level_at(env: MarioEnv, seed: Array) -> Level:
    return env.level_at(seed)


def _level_picture(env: MarioEnv, seed: int) -> Image.Image:
    level = programs.compiled(_level_at, env, np.int32(seed))(env, np.int32(seed))
    length, rows = int(level.length), int(level.rows)
    if length > WIDEST:
        raise InputError(f"a picture holds at most {WIDEST:,} columns, not {length:,}")
    level = level.replace(tiles=level.tiles[:, :length], spawns=level.spawns[:, :length])
    return Image.fromarray(
        np.asarray(programs.compiled(render_level, level)(level))[-TILE_SIZE * rows :]
    )


def _places(states: MarioState) -> Array:
    return jnp.stack([states.game.mario.x, states.game.mario.y], axis=-1)


def _trails(player: Player, seed: int, repeats: int) -> list[Trail]:
    chunks, outcomes = zip(*Replay(player, seed, repeats, _places), strict=True)
    places, end = np.concatenate(chunks), outcomes[-1]
    if end["overflow"].any():
        return _trails(player._replace(env=player.env.with_more_room()), seed, repeats)
    return [Trail(places[: end["steps"][i] + 1, i], int(end["status"][i])) for i in range(repeats)]


def _draw_trails(pen: ImageDraw.ImageDraw, trails: list[Trail], colour: str, height: int) -> None:
    """A death is a cross, a win a disc, and any other end a ring."""
    for trail in trails:
        pen.line((trail.points - (0, _WAIST)).ravel().tolist(), colour, 2 if len(trails) < 4 else 1)
    for trail in trails:
        x, y = trail.points[-1, 0].item(), min(trail.points[-1, 1].item(), height) - _WAIST
        if trail.status != Status.DEAD:
            filling = colour if trail.status == Status.WON else None
            pen.circle((x, y), 7, filling, "white" if filling else colour, width=2)
            continue
        for shade, width in (("white", 6), (colour, 3)):
            for slope in (-6, 6):
                pen.line([x - 6, y - slope, x + 6, y + slope], shade, width)
