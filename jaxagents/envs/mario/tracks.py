"""Network inputs made of views alone: the terrain ahead, and the nearest sprites with their pace.

A view gives only a sprite's cell. Seeing when it last changed cell tells its way and its place.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.env import Spec
from jaxagents.core.registry import register
from jaxagents.core.settings import setting
from jaxagents.envs.mario.encodings import Encoding
from jaxagents.envs.mario.floats import cell
from jaxagents.envs.mario.ids import TILE_SIZE, Key, Kind, Mode, Scene, among
from jaxagents.envs.mario.state import SPRITE, SPRITE_WORDS, Game, unpack_header
from jaxagents.envs.mario.view import CENTRE, GRID_SIZE, Region, View, locate_sprite, observe
from jaxagents.kernels.flow import Flow, take
from jaxagents.kernels.tracing import lanewise, lanewise_with_flow

_WATCHED = Region(CENTRE - 6, CENTRE - 5, 16, 16)  # for sprites
_TERRAIN = Region(CENTRE - 5, CENTRE - 4, 16, 15)
_ABOVE = CENTRE - _TERRAIN.top
_CLOSE = (slice(1, 10), slice(1, 12))  # the part of the terrain that is given cell by cell
_LONG_AGO = 32  # ticks; also how long a hurt protects
_NO_CODE = 1 << 24  # above the code of any sprite
_CLASSES = (
    (Kind.GOOMBA, Kind.WINGED_GOOMBA),
    Kind.KOOPAS,
    Kind.RED_KOOPAS,
    Kind.SPIKIES,
    Kind.WINGED,
    (Kind.PIRANHA,),
    (Kind.BULLET,),
    (Kind.SHELL,),
    Kind.POWER_UPS,
)


def _cells_by_nearness() -> np.ndarray:
    """Each watched cell's place in the order of urgency, above its own number."""
    rows, columns = np.indices(_WATCHED[2:]).reshape(2, -1)
    distance = abs(columns + _WATCHED.left - CENTRE - 2) + 0.6 * abs(rows + _WATCHED.top - CENTRE)
    ranks = np.argsort(np.argsort(distance, kind="stable"))
    return (ranks << 8 | np.arange(len(ranks))).astype(np.int32)


@lanewise_with_flow
def _find_nearest(flow: Flow, header: Array, table: Array, codes: Array) -> tuple[Array, Array]:
    """Merge the sprites that the grid shows into sorted `codes`, and count the fireballs apart.

    A code is a cell's entry in `_cells_by_nearness`, above the sprite's kind.
    """
    rows, cell_codes = table.reshape(-1, SPRITE_WORDS), jnp.asarray(_cells_by_nearness())

    def visit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, codes, fireballs = carry
        sprite = SPRITE.unpack(take(rows, index))
        position = locate_sprite(header, _WATCHED, sprite)
        covering = flow.find(lambda row, _: SPRITE.unpack(row).shown == sprite.shown, rows, index)
        is_shown = (position < len(cell_codes)) & (covering < 0)
        is_fireball = sprite.kind == Kind.FIREBALL
        code = jnp.where(
            is_shown & ~is_fireball, take(cell_codes, position) << 4 | sprite.kind, _NO_CODE
        )
        codes = jnp.minimum(codes, jnp.maximum(jnp.pad(codes[:-1], (1, 0)), code))
        return index + 1, codes, fireballs + (is_shown & is_fireball)

    listed, zero = unpack_header(header)[1].listed, jnp.int32(0)
    return flow.loop(lambda carry: carry[0] < listed, visit, (zero, codes, zero))[1:]


class Axis(NamedTuple):
    """Of each followed sprite, as int32[sprites]."""

    cell: Array  # in the level
    way: Array  # its last change of cell
    age: Array  # ticks since then


class Memory(NamedTuple):
    kind: Array  # int32[sprites], the nearest first
    columns: Axis
    rows: Axis
    fireballs: Array
    clock: Array
    mode: Array
    since_hurt: Array  # ticks
    keys: Array  # the agent's own last


class Surroundings(NamedTuple):
    mario: Array
    terrain: Array
    sprites: Array


@register("encoding", "tracks")
class Tracks(Encoding):
    sprites: int = setting(8, static=True, low=1, high=32)

    @property
    def spec(self) -> Surroundings:
        shapes = ((20,), (5 * 14 + 9 * 11,), (self.sprites, 22))
        specs: list = [Spec(shape, jnp.float32, -4, 4) for shape in shapes]
        return Surroundings(*specs)

    def first_memory(self) -> Memory:
        none, zero = jnp.zeros(self.sprites, jnp.int32), jnp.int32(0)
        axis = Axis(none, none, none)
        return Memory(none, axis, axis, zero, zero, zero, jnp.int32(_LONG_AGO), zero)

    @lanewise
    def remember(self, memory: Memory, game: Game, keys: Array) -> Memory:
        view = observe(game, _WATCHED)
        ticks = jnp.maximum(memory.clock - view.clock, 0)
        codes, fireballs = _find_nearest(
            game.header, game.table, jnp.full(self.sprites, _NO_CODE, jnp.int32)
        )
        row, column = jnp.divmod(codes >> 4 & 255, _WATCHED.columns)
        row += cell(view.y) + _WATCHED.top - CENTRE
        column += cell(view.x) + _WATCHED.left - CENTRE
        kind = codes & 15

        # Each sprite is taken to be the closest of its kind in the last view, if one is close.
        apart = 2 * abs(column[:, None] - memory.columns.cell[None]) + abs(
            row[:, None] - memory.rows.cell[None]
        )
        apart = jnp.where((kind[:, None] == memory.kind[None]) & (apart <= 5), apart, 6)
        order = apart * self.sprites + np.arange(self.sprites, dtype=np.int32)[None]
        same = (order == order.min(axis=1, keepdims=True)) & (apart < 6)
        known = same.any(axis=1)

        def follow(now: Array, axis: Axis) -> Axis:
            before, way, age = (jnp.where(same, values, 0).sum(axis=1) for values in axis)
            moved = known & (now != before)
            age = jnp.where(moved, 0, jnp.minimum(age + ticks * known, _LONG_AGO))
            return Axis(now, jnp.where(moved, now - before, way), age)

        since_hurt = jnp.minimum(memory.since_hurt + ticks, _LONG_AGO)
        return Memory(
            kind,
            follow(column, memory.columns),
            follow(row, memory.rows),
            fireballs=fireballs,
            clock=view.clock,
            mode=view.mode,
            since_hurt=jnp.where(view.mode < memory.mode, 0, since_hurt),
            keys=jnp.int32(keys),
        )

    @lanewise(threads=4)
    def encode(self, game: Game, memory: Memory) -> Surroundings:
        view = observe(game, _TERRAIN)
        parts = (_mario(view, memory), _terrain(view), _sprites(view, memory))
        return Surroundings(*(jnp.clip(part, -4, 4) for part in parts))


def _stack(values: list[Any]) -> Array:
    return jnp.stack([jnp.float32(value) for value in jnp.broadcast_arrays(*values)], axis=-1)


def _within_cell(pixels: Array) -> Array:
    return pixels / TILE_SIZE - cell(pixels)


def _vertical_speed(view: View) -> Array:
    return jnp.where(view.on_ground, 0, view.vy)  # a landing leaves vy as it was


def _mario(view: View, memory: Memory) -> Array:
    vy = _vertical_speed(view)
    return _stack(
        [
            *(view.vx / 5, jnp.clip(view.vx, -1, 1), vy / 6, vy < 0, view.y / 64 - 2.5),
            *(2 * _within_cell(view.x) - 1, 2 * _within_cell(view.y) - 1),
            *(view.on_ground, view.may_jump, view.carrying),
            *(view.mode == mode for mode in (Mode.SMALL, Mode.LARGE, Mode.FIRE)),
            *(memory.keys & key != 0 for key in (Key.RIGHT, Key.JUMP, Key.SPEED)),
            *(memory.since_hurt < _LONG_AGO, 1 - memory.since_hurt / _LONG_AGO),
            *(memory.fireballs > 0, memory.fireballs > 1),
        ]
    )


def _terrain(view: View) -> Array:
    """Five numbers for each column, and the cells close by; all slide with Mario's exact x."""
    assert _TERRAIN.top + _TERRAIN.rows == GRID_SIZE
    solid = among(view.scene, (Scene.QUESTION, Scene.BRICK, Scene.PIPE, Scene.SOLID))
    platform = view.scene == Scene.PLATFORM
    rows = np.arange(_TERRAIN.rows, dtype=np.int32)[:, None] - _ABOVE  # from Mario's, downward
    floor = jnp.where((solid | platform) & (rows >= 0), rows, _TERRAIN.rows).min(axis=0)
    opening = jnp.where(~solid & (rows <= 0), -rows, _ABOVE + 1).min(axis=0)
    ceiling = jnp.where(solid & (rows < 0), -rows, _ABOVE + 1).min(axis=0)
    gap, feet = floor == _TERRAIN.rows, _within_cell(view.y)
    columns = [
        jnp.where(gap, 0, jnp.maximum(floor - feet, 0) / 4),
        2.0 * gap,
        jnp.where(opening > 0, opening - 1 + feet, 0) / 2,
        jnp.where(ceiling > _ABOVE, 0, (_ABOVE + 1 - ceiling - feet) / 3),
        (view.scene == Scene.PIPE).any(axis=0),
    ]

    def slid(values: Array) -> Array:
        share = _within_cell(view.x)
        return (1 - share) * values[:, :-1] + share * values[:, 1:]

    cells = slid(solid - 1.0 * platform)[_CLOSE]
    return jnp.concatenate([slid(_stack(columns).T).ravel(), cells.ravel()])


def _sprites(view: View, memory: Memory) -> Array:
    describe = jax.vmap(_describe_sprite, (None, 0, 0, 0))
    return describe(view, memory.kind, memory.columns, memory.rows)


@lanewise
def _describe_sprite(view: View, kind: Array, columns: Axis, rows: Axis) -> Array:
    pace = jnp.where(kind == Kind.BULLET, 4, jnp.where(kind == Kind.SHELL, 11, 1.75))
    way = jnp.sign(columns.way)
    gone = jnp.minimum(pace * (columns.age + 0.5), TILE_SIZE)
    dx = TILE_SIZE * (columns.cell + 0.5) + way * (gone - TILE_SIZE / 2) - view.x
    dy = TILE_SIZE * (rows.cell + 1) - 1 - view.y
    features = [
        *(among(kind, kinds) for kinds in _CLASSES),
        *(dx / 48, jnp.clip(dx / 16, -2, 2), dy / 48, jnp.clip(dy / 16, -2, 2)),
        *(way, jnp.minimum(columns.age / 12, 1), jnp.sign(rows.way)),
        *(rows.way / (1 + rows.age / 2), jnp.minimum(rows.age / 16, 1)),
        *(view.vx / 5, _vertical_speed(view) / 6, view.on_ground, 1),
    ]
    return _stack(features) * (kind != Kind.NONE)
