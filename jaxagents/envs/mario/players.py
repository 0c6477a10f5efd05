"""The competition's three scripted agents."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.envs.mario.encodings import Grids
from jaxagents.envs.mario.env import MarioEnv
from jaxagents.envs.mario.ids import Key, Kind, Scene
from jaxagents.envs.mario.view import View


class Scripted(Agent):
    """Reads a `View` and answers with a key mask."""

    env_settings: ClassVar[Mapping[str, Any]] = {"actions": "all"}

    def check(self, env: Env) -> None:
        if not (
            isinstance(env, MarioEnv)
            and env.actions == "all"
            and isinstance(env.observation, Grids)
        ):
            raise InputError(
                "the competition's agents play mario with env.actions=all and env.observation=grids"
            )


@register("agent", "random-keys")
class RandomKeys(Scripted):
    def act(
        self, env: Env, state: Any, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        bits = jax.random.bits(key, dtype=jnp.uint32)
        right, left, down, jump, speed = (
            bits >> 3 * index & 7 < eighths for index, eighths in enumerate((4, 3, 4, 4, 7))
        )
        way = jnp.where(right, Key.RIGHT, left * Key.LEFT)
        return jnp.int32(way | down * Key.DOWN | jump * Key.JUMP | speed * Key.SPEED), memory


def forward_jumping(view: View) -> Array:
    leaps = view.may_jump | ~view.on_ground
    return jnp.int32(Key.RIGHT | leaps * (Key.JUMP | Key.SPEED))


@register("agent", "forward-jumping")
class ForwardJumping(Scripted):
    def act(
        self, env: Env, state: Any, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        return forward_jumping(step.observation), memory


class ForwardMemory(NamedTuple):
    jumping: Array
    blocked_for: Array  # ticks


@register("agent", "forward")
class Forward(Scripted):
    def memory(self, env: Env, state: Any) -> ForwardMemory:
        return ForwardMemory(jnp.bool_(False), jnp.int32(0))

    def act(
        self, env: Env, state: Any, memory: ForwardMemory, step: TimeStep, key: Array
    ) -> tuple[Array, ForwardMemory]:
        view: View = step.observation
        scene = view.scene
        occupied = (view.sprites != Kind.NONE) | ((scene != Scene.FREE) & (scene != Scene.COIN))
        gap = occupied[12, 11] & ~occupied[12:, 9:13].any(axis=0).all()
        keeps_trying = (gap | occupied[11, 12] | occupied[11, 13]) & (memory.blocked_for < 16)
        jumping = keeps_trying & (view.may_jump | memory.jumping)
        memory = ForwardMemory(jumping, jnp.where(keeps_trying, memory.blocked_for + 1, 0))
        return jnp.int32(Key.RIGHT | jumping * Key.JUMP | gap * Key.SPEED), memory
