"""How each sprite other than Mario moves."""

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.mario import physics
from jaxagents.envs.mario.floats import cell, damp, real, rounded, times_twentieths
from jaxagents.envs.mario.grids import TileMap
from jaxagents.envs.mario.ids import TILE_SIZE, Kind, Tile, among
from jaxagents.envs.mario.physics import Box
from jaxagents.envs.mario.state import SPRITE, Sprite
from jaxagents.envs.mario.table import changed
from jaxagents.kernels.flow import Flow, select

RISING_MOVES = 9  # of a power-up, out of its block


def box_of(sprite: Sprite) -> Box:
    return Box(sprite.x, sprite.y, sprite.half_width, sprite.height)


def mark_shown(sprite: Sprite) -> Sprite:
    """Record the cell where a move begins, which is where the sprite grid shows the sprite."""
    column, row = cell(sprite.x), cell(sprite.y)
    return changed(sprite, shown=jnp.where((column | row) < 0, -1, 32 * column + row))


def move(flow: Flow, tile_map: TileMap, mario_x: Array, sprite: Sprite) -> Array:
    """The packed sprite after one move, or after the rest of one if it was left `bumping`."""
    kind = sprite.kind
    rising = among(kind, Kind.POWER_UPS) & (sprite.timer < RISING_MOVES)
    walking = among(kind, (*Kind.WALKERS, Kind.SHELL, Kind.MUSHROOM, Kind.FIREBALL))
    walking &= ~(rising | sprite.carried | sprite.spent)
    sprite = select(sprite.bumping, sprite, mark_shown(sprite))

    def other() -> Sprite:
        return changed(
            select(rising, rise(sprite), sprite),
            x=sprite.x + real(jnp.where(kind == Kind.BULLET, 4 * sprite.facing, 0)),
            attacks=sprite.carried,
            removed=sprite.removed | sprite.spent,
        )

    branches = [
        lambda: _move_dying(sprite),
        lambda: walk(flow, tile_map, sprite),
        lambda: move_piranha(mario_x, sprite),
        other,
    ]
    return flow.switch(
        jnp.where(sprite.dying, 0, jnp.where(walking, 1, jnp.where(kind == Kind.PIRANHA, 2, 3))),
        [lambda branch=branch: SPRITE.pack(branch()) for branch in branches],
    )


def rise(power_up: Sprite) -> Sprite:
    return changed(power_up, y=power_up.y - 1, timer=power_up.timer + 1)


def _move_dying(sprite: Sprite) -> Sprite:
    flown = changed(
        sprite,
        x=sprite.x + sprite.vx,
        y=sprite.y + sprite.vy,
        vy=times_twentieths(sprite.vy, 19) + 1,
    )
    return changed(
        select(sprite.flattened, sprite, flown),
        timer=sprite.timer - 1,
        removed=sprite.removed | (sprite.timer == 1),
        attacks=False,
    )


def move_piranha(mario_x: Array, sprite: Sprite) -> Sprite:
    home_y = real((sprite.home & 15) * TILE_SIZE + 24)
    home = sprite.y >= home_y
    wait = jnp.where(home, sprite.timer + 1, 0)
    leaps = (wait > 40) & (jnp.abs(mario_x - sprite.x) >= 25)
    vy = jnp.where(home, real(jnp.where(leaps, -8, 0)), sprite.vy)
    y = jnp.where(home, home_y, sprite.y) + vy
    return changed(sprite, y=y, vy=times_twentieths(vy, 18) + 0.1, timer=wait)


def walk(flow: Flow, tile_map: TileMap, sprite: Sprite) -> Sprite:
    """The move of a walker, a mushroom, a shell or a fireball.

    A shell that runs into a block stops half way and is marked `bumping`: the blocks' reaction can
    change it, the map and the sprites that move after it. A second call finishes its move.
    """
    shell, fireball = sprite.kind == Kind.SHELL, sprite.kind == Kind.FIREBALL
    resumed, box = sprite.bumping, box_of(sprite)
    turned = shell & ~resumed & (jnp.abs(sprite.vx) > 2)
    facing = jnp.where(turned, jnp.where(sprite.vx > 0, 1, -1), sprite.facing)
    facing, box = flow.materialize((facing, box))
    vx = real(jnp.where(shell, 11, jnp.where(fireball, 8, 1.75))) * real(facing)
    avoids_cliffs = among(sprite.kind, Kind.RED_KOOPAS) & sprite.on_ground

    def try_sideways(x: Array, step: Array, _: Array) -> tuple[Array, Array]:
        probes, blocked = physics.sideways_probes(flow, tile_map, box._replace(x=x), step)
        floor = tile_map.tile(probes[0].column, physics.row_below(box.y))
        hit = physics.any_of(blocked) | (avoids_cliffs & ~among(floor, Tile.FLOORS))
        return hit, shell & physics.any_of(among(probe.tile, Tile.BUMPABLE) for probe in probes)

    x, failed_step, bumping = physics.advance(
        flow,
        sprite.x,
        jnp.where(resumed, 0, vx),
        try_sideways,
        jnp.bool_(False),
        physics.MOST_SIDEWAYS_STEPS,
    )
    waiting = changed(sprite, x=x, vx=failed_step, facing=facing, bumping=True)
    failed_step = jnp.where(resumed, sprite.vx, failed_step)
    hit = failed_step != 0
    box = box._replace(x=x)
    x = flow.materialize(jnp.where(hit, physics.x_against_wall(box, failed_step > 0), x))
    box = box._replace(x=x)
    vy = jnp.where(hit & fireball, -5, sprite.vy)

    def try_vertical(y: Array, step: Array, _: None) -> tuple[Array, None]:
        return physics.any_of(
            physics.vertical_probes(flow, tile_map, box._replace(y=y), step)[1]
        ), None

    y, failed_step, _ = physics.advance(
        flow, sprite.y, vy, try_vertical, None, physics.MOST_VERTICAL_STEPS
    )
    landed, ceiling = failed_step > 0, failed_step < 0
    y = jnp.where(ceiling, physics.y_under_ceiling(box._replace(y=y)), y)
    vy = jnp.where(ceiling, 0, vy)
    bouncy = sprite.winged | fireball
    gravity = real(jnp.where(fireball, 1.5, jnp.where(sprite.winged, 0.6, 2)))
    vy = damp(vy, real(jnp.where(bouncy, 0.95, 0.85)))
    rebound = real(jnp.where(fireball, -9.5, -10))  # a fireball's drag comes after its bounce
    moved = changed(
        sprite,
        x=box.x,
        y=jnp.where(landed, physics.y_on_floor(y), y),
        vx=jnp.where(hit, 0, rounded(vx * 0.89)),
        vy=jnp.where(landed, jnp.where(bouncy, rebound, vy), vy + gravity),
        facing=jnp.where(hit & ~fireball, -facing, facing),
        on_ground=landed,
        spent=hit & fireball,
        attacks=fireball | (shell & (facing != 0)),
        bumping=False,
    )
    return select(bumping, waiting, moved)
