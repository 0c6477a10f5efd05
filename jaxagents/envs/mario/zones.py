"""The stretches that a generated level is made of.

Each zone is drawn on a blank canvas whose column 0 is the zone's first, and returns its width.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.mario import grids, java_random
from jaxagents.envs.mario.ids import ROWS, Kind, Tile
from jaxagents.envs.mario.java_random import Random
from jaxagents.kernels.flow import Flow

State = TypeVar("State")
Number = Array | int

CANVAS_COLUMNS = 24  # the widest zone has 19
_COLUMNS = np.arange(CANVAS_COLUMNS, dtype=np.int32)


def _area(left: Number, right: Number, top: Number, bottom: Number) -> Array:
    return grids.row_mask(top, bottom) * ((_COLUMNS >= left) & (_COLUMNS < right))[None]


class Canvas(NamedTuple):
    random: Random
    tiles: Array  # uint32[2, CANVAS_COLUMNS]
    spawns: Array

    @staticmethod
    def blank(random: Random) -> "Canvas":
        return Canvas(random, *jnp.zeros((2, 2, CANVAS_COLUMNS), jnp.uint32))

    def fill(
        self, tile: Number, left: Number, right: Number, top: Number, bottom: Number
    ) -> "Canvas":
        """Right and bottom are excluded, so an empty range draws nothing."""
        return self._replace(
            tiles=grids.overwrite(self.tiles, _area(left, right, top, bottom), tile)
        )

    def spawn_point(self, kind: Number, column: Array, row: Array) -> "Canvas":
        area = _area(column, column + 1, row, row + 1)
        return self._replace(spawns=grids.overwrite(self.spawns, area, kind))


class Builder(NamedTuple):
    flow: Flow
    difficulty: Array

    def draw(
        self, canvas: Canvas, bound: Number, wanted: Array | bool = True
    ) -> tuple[Canvas, Array]:
        random, number = java_random.draw(self.flow, canvas.random, bound, wanted)
        return canvas._replace(random=random), number

    def for_columns(
        self, left: Number, right: Array, visit: Callable[[Array, State], State], state: State
    ) -> State:
        return self.flow.loop(
            lambda carry: carry[0] < right,
            lambda carry: (carry[0] + 1, visit(*carry)),
            (jnp.int32(left), state),
        )[1]

    def floor(self, canvas: Canvas, width: Number) -> tuple[Canvas, Array]:
        canvas, height = self.draw(canvas, 4)
        floor = ROWS - 1 - height
        return canvas.fill(Tile.GROUND, 0, width, floor, ROWS), floor

    def opening(self, canvas: Canvas) -> tuple[Canvas, Array]:
        canvas, _ = self.draw(canvas, 10)
        canvas, extra = self.draw(canvas, 5)
        return self.floor(canvas, 10 + extra)[0], 10 + extra

    def any_zone(self, canvas: Canvas, overground: Array) -> tuple[Canvas, Array]:
        d = self.difficulty
        weights: dict[Callable[[Canvas], tuple[Canvas, Array]], Number] = {
            self.flat: 20,
            self.hills: 10 * overground.astype(jnp.int32),
            self.pipes: 2 + d,
            self.gap: 2 * d,
            self.cannons: jnp.maximum(0, 5 * d - 10),
        }
        canvas, pick = self.draw(canvas, sum(weights.values()))
        index, total = jnp.int32(0), jnp.int32(0)
        for weight in weights.values():
            total += weight
            index += pick >= total
        return self.flow.switch(index, [lambda zone=zone: zone(canvas) for zone in weights])

    def flat(self, canvas: Canvas) -> tuple[Canvas, Array]:
        canvas, extra = self.draw(canvas, 10)
        width = extra + 2
        canvas, floor = self.floor(canvas, width)
        return self.flow.when(width > 5, lambda c: self.decorate(c, 0, width, floor), canvas), width

    def hills(self, canvas: Canvas) -> tuple[Canvas, Array]:
        canvas, extra = self.draw(canvas, 10)
        width = extra + 10
        canvas, floor = self.floor(canvas, width)
        canvas = self.enemies(canvas, 1, width - 1, floor - 1)
        Carry = tuple[Canvas, Array, Array, Array]  # canvas, top row, marked columns, go on

        def add_hill(carry: Carry) -> Carry:
            canvas, top, marked, _ = carry
            canvas, rise = self.draw(canvas, 3)
            top -= 2 + rise
            canvas, span = self.draw(canvas, 5, top > 0)
            canvas, left = self.draw(canvas, width - span - 5, top > 0)
            left, right = left + 1, left + span + 4
            fits = (top > 0) & (marked & (3 << left - 1 | 3 << right) == 0)

            def build(state: tuple[Canvas, Array]) -> tuple[Canvas, Array]:
                canvas, roll = self.draw(self.enemies(state[0], left, right, top - 1), 4)
                canvas = self.flow.when(
                    roll == 0, lambda c: self.decorate(c, left - 1, right + 1, top), canvas
                )
                hill = Canvas.blank(canvas.random).fill(Tile.HILL, left, right, top, floor)
                hill = hill.fill(Tile.PLATFORM, left, right, top, top + 1)
                empty = grids.cells_equal(canvas.tiles, Tile.EMPTY) * 15
                return canvas._replace(tiles=canvas.tiles | hill.tiles & empty), roll != 0

            canvas, go_on = self.flow.when(fits, build, (canvas, jnp.bool_(False)))
            return canvas, top, marked | 1 << left | 1 << right, go_on

        start = (canvas, floor, jnp.int32(0), jnp.bool_(True))
        return self.flow.loop(lambda carry: carry[3], add_hill, start)[0], width

    def pipes(self, canvas: Canvas) -> tuple[Canvas, Array]:
        canvas, extra = self.draw(canvas, 10)
        width = extra + 5
        canvas, floor = self.floor(canvas, width)
        canvas, offset = self.draw(canvas, 4)
        canvas, height = self.draw(canvas, 2)

        def visit(x: Array, state: tuple[Canvas, Array, Array]) -> tuple[Canvas, Array, Array]:
            canvas, pipe, top = state
            passed = x > pipe + 1
            canvas, spacing = self.draw(canvas, 4, passed)
            canvas, height = self.draw(canvas, 2, passed)
            pipe += passed * (3 + spacing)
            pipe += 10 * (pipe >= width - 2)
            top = jnp.where(passed, floor - height - 2, top)
            canvas, roll = self.draw(canvas, 11, x == pipe)
            canvas = self.flow.when(
                (x == pipe) & (roll <= self.difficulty),
                lambda c: c.spawn_point(Kind.PIRANHA, x, top),
                canvas,
            )
            return (
                canvas.fill(Tile.PIPE, x, x + (x == pipe) + (x == pipe + 1), top, floor),
                pipe,
                top,
            )

        return self.for_columns(0, width, visit, (canvas, 1 + offset, floor - height - 2))[0], width

    def gap(self, canvas: Canvas) -> tuple[Canvas, Array]:
        canvas, bank = self.draw(canvas, 4)
        canvas, hole = self.draw(canvas, 2)
        bank, hole = bank + 2, hole + 2
        width = 2 * bank + hole
        canvas, roll = self.draw(canvas, 3)
        canvas, floor = self.floor(canvas, width)

        def add_stairs(offset: Array, canvas: Canvas) -> Canvas:
            return canvas.fill(Tile.STAIR, offset, width - offset, floor - offset + 1, floor)

        canvas = self.for_columns(2, bank * (roll == 0), add_stairs, canvas)
        return canvas.fill(Tile.EMPTY, bank, bank + hole, 0, ROWS), width

    def cannons(self, canvas: Canvas) -> tuple[Canvas, Array]:
        canvas, extra = self.draw(canvas, 10)
        width = extra + 2
        canvas, floor = self.floor(canvas, width)
        canvas, offset = self.draw(canvas, 4)

        def visit(x: Array, state: tuple[Canvas, Array]) -> tuple[Canvas, Array]:
            canvas, cannon = state
            canvas, spacing = self.draw(canvas, 4, x > cannon)
            cannon += (x > cannon) * (2 + spacing)
            cannon += 10 * (cannon == width - 1)
            canvas, height = self.draw(canvas, 4)
            top, right = floor - height - 1, x + (x == cannon)
            canvas = canvas.fill(Tile.CANNON_BASE, x, right, top, floor)
            return canvas.fill(Tile.MUZZLE, x, right, top, top + 1), cannon

        return self.for_columns(0, width, visit, (canvas, 1 + offset))[0], width

    def enemies(self, canvas: Canvas, left: Number, right: Array, row: Array) -> Canvas:
        d = self.difficulty

        def place(x: Array, canvas: Canvas) -> Canvas:
            canvas, any_type = self.draw(canvas, 4)
            canvas, easy_type = self.draw(canvas, 3, (d == 1) | (d == 2))
            choice = jnp.where(d == 0, 2, jnp.where(d < 3, easy_type, any_type))
            kind = jnp.int32(Kind.RED_KOOPA)
            for number, other in enumerate((Kind.GREEN_KOOPA, Kind.GOOMBA, Kind.SPIKY), start=1):
                kind = jnp.where(choice == number, other, kind)
            canvas, roll = self.draw(canvas, 35)
            return canvas.spawn_point(kind + (roll < d), x, row)

        def visit(x: Array, canvas: Canvas) -> Canvas:
            canvas, roll = self.draw(canvas, 35)
            return self.flow.when(roll <= d, lambda canvas: place(x, canvas), canvas)

        return self.for_columns(left, right, visit, canvas)

    def decorate(self, canvas: Canvas, left: Number, right: Array, floor: Array) -> Canvas:
        def inset(canvas: Canvas, room: Array, longer_than: int) -> tuple[Canvas, Array, Array]:
            canvas, from_left = self.draw(canvas, 4)
            canvas, from_right = self.draw(canvas, 4)
            start, end = left + 1 + from_left, right - 1 - from_right
            return canvas, start, jnp.where(room & (end - start > longer_than), end, start)

        def add_block(x: Array, canvas: Canvas) -> Canvas:
            inner = (x != left + 1) & (x != right - 2)
            canvas, roll = self.draw(canvas, 3, inner)
            question = inner & (roll == 0)
            canvas, roll = self.draw(canvas, 4, ~question)
            filled = question | (roll == 0)
            canvas, roll = self.draw(canvas, 4, filled)
            with_coin = jnp.where(question, Tile.QUESTION_COIN, Tile.BRICK_COIN)
            tile = jnp.where(filled, with_coin + (roll == 0), Tile.BRICK)  # +1: with a power-up
            return canvas.fill(tile, x, x + 1, floor - 4, floor - 3)

        canvas = self.enemies(canvas, left + 1, right - 1, floor - 1)
        canvas, start, end = inset(canvas, floor > 2, longer_than=1)
        canvas = canvas.fill(Tile.COIN, start, end, floor - 2, floor - 1)
        canvas, start, end = inset(canvas, floor > 4, longer_than=2)
        return self.for_columns(start, end, add_block, canvas)
