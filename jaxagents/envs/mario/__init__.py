"""The 2009 Mario AI Competition's game. Every function here can be jitted and vmapped."""

from jaxagents.envs.mario import discrete, planner, players, sensors, tracks
from jaxagents.envs.mario.encodings import Encoding
from jaxagents.envs.mario.env import MarioEnv
from jaxagents.envs.mario.game import start, tick
from jaxagents.envs.mario.ids import Key, Kind, Mode, Scene, Status, Tile
from jaxagents.envs.mario.level import Level, generate_level, level_grids
from jaxagents.envs.mario.level_files import (
    LevelSet,
    level_from_text,
    level_to_text,
    load_level,
    load_levels,
    save_level,
)
from jaxagents.envs.mario.render import render, render_level
from jaxagents.envs.mario.scoring import Reward
from jaxagents.envs.mario.state import Game
from jaxagents.envs.mario.view import Region, View, observe

__all__ = [
    "Encoding",
    "Game",
    "Key",
    "Kind",
    "Level",
    "LevelSet",
    "MarioEnv",
    "Mode",
    "Region",
    "Reward",
    "Scene",
    "Status",
    "Tile",
    "View",
    "discrete",
    "generate_level",
    "level_from_text",
    "level_grids",
    "level_to_text",
    "load_level",
    "load_levels",
    "observe",
    "planner",
    "players",
    "render",
    "render_level",
    "save_level",
    "sensors",
    "start",
    "tick",
    "tracks",
]
