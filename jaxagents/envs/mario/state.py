"""A game's state: the records that the rules use, and the words that they are stored in."""

from typing import Any, Generic, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jaxagents.envs.mario.floats import float_bits, from_bits
from jaxagents.envs.mario.grids import TileMap
from jaxagents.envs.mario.ids import ROWS, Kind, Mode, among

Record = TypeVar("Record", bound=tuple)

_SMALL_SHIFT = 16


class Layout(Generic[Record]):
    """Stores a record of scalars as int32 words. Its booleans share the first word.

    So does a `small` number, stored as its difference from the usual value that is given with it.
    """

    def __init__(self, record: Any, floats: str, flags: str, **small: int) -> None:
        self.record, self.small = record, small
        self.floats, self.flags = floats.split(), flags.split()
        self.words = [name for name in self.record._fields if name not in (*self.flags, *small)]

    def new(self, **values: Any) -> Record:
        """A record with its proper dtypes, and zero in the fields not given."""
        dtypes = dict.fromkeys(self.floats, jnp.float32) | dict.fromkeys(self.flags, jnp.bool_)
        fields = dict.fromkeys(self.record._fields, 0) | self.small | values
        return self.record(
            **{name: jnp.asarray(v, dtypes.get(name, jnp.int32)) for name, v in fields.items()}
        )

    def pack(self, record: Record) -> Array:
        values = self.new(**record._asdict())._asdict()  # type: ignore[attr-defined]
        flags = sum(values[name].astype(jnp.int32) << bit for bit, name in enumerate(self.flags))
        for name, usual in self.small.items():
            flags |= values[name] - usual << _SMALL_SHIFT
        words = [float_bits(values[n]) if n in self.floats else values[n] for n in self.words]
        return jnp.stack([flags, *words])

    def unpack(self, words: Array) -> Record:
        """Takes int32[..., words]; the fields keep the leading axes."""
        first, *rest = (lax.index_in_dim(words, i, -1, False) for i in range(words.shape[-1]))
        values = {name: first & (1 << bit) != 0 for bit, name in enumerate(self.flags)}
        values |= {name: (first >> _SMALL_SHIFT) + usual for name, usual in self.small.items()}
        for name, word in zip(self.words, rest, strict=True):
            values[name] = from_bits(word) if name in self.floats else word
        return self.record(**values)


class Sprite(NamedTuple):
    kind: Array
    x: Array  # the middle of its feet
    y: Array
    vx: Array
    vy: Array
    facing: Array  # -1 or 1; 0 for a still shell
    timer: Array  # moves left while dying, a piranha's wait, a power-up's age
    home: Array  # 16 * column + row of its spawn point, or -1
    shown: Array  # 32 * column + row where it began its latest move; -1 if either is negative
    on_ground: Array
    winged: Array
    dying: Array
    flattened: Array
    spent: Array  # a fireball that hit something
    carried: Array
    held: Array  # in Mario's hands; a shell that he left for another stays `carried`
    attacks: Array  # in this tick
    bumping: Array  # a shell whose move waits for the blocks it hit to react
    off_screen: Array  # at the start of this tick; it leaves the list at the end
    removed: Array  # likewise leaves the list at the end of this tick

    @property
    def half_width(self) -> Array:
        return jnp.where(self.kind == Kind.PIRANHA, np.float32(2), np.float32(4))

    @property
    def height(self) -> Array:
        other = jnp.where(self.kind == Kind.FIREBALL, np.float32(8), np.float32(12))
        return jnp.where(among(self.kind, Kind.KOOPAS), np.float32(24), other)


class Mario(NamedTuple):
    x: Array
    y: Array
    vx: Array
    vy: Array
    facing: Array
    mode: Array
    jump_timer: Array  # positive in a jump, negative in a wall jump
    wall_jump_speed: Array
    invulnerable: Array  # ticks left
    on_ground: Array
    was_on_ground: Array
    may_jump: Array
    sliding: Array
    ducking: Array
    speed_held: Array
    carrying: Array

    @property
    def height(self) -> Array:
        return jnp.where((self.mode != Mode.SMALL) & ~self.ducking, np.float32(24), np.float32(12))


class Progress(NamedTuple):
    """Everything about a game but its bodies and maps."""

    status: Array
    clock: Array  # ticks left
    world_time: Array  # ticks that were not frozen
    coins: Array
    kills: Array
    mushrooms: Array
    flowers: Array
    listed: Array  # sprites in the list
    first_active: Array  # the columns whose spawn points were in range at the last world time
    last_active: Array
    length: Array
    exit_column: Array
    rows: Array
    frozen: Array
    overflow: Array  # a sprite found no room, so the game is no longer the original's


SPRITE = Layout[Sprite](
    Sprite,
    floats="x y vx vy",
    flags="on_ground winged dying flattened spent carried held attacks bumping off_screen removed",
)
MARIO = Layout[Mario](
    Mario,
    floats="x y vx vy wall_jump_speed",
    flags="on_ground was_on_ground may_jump sliding ducking speed_held carrying",
)
PROGRESS = Layout[Progress](Progress, floats="", flags="frozen overflow", rows=ROWS)
_MARIO_WORDS = 1 + len(MARIO.words)
SPRITE_WORDS = 1 + len(SPRITE.words)


def pack_header(mario: Mario, progress: Progress) -> Array:
    return jnp.concatenate([MARIO.pack(mario), PROGRESS.pack(progress)])


def unpack_header(header: Array) -> tuple[Mario, Progress]:
    return MARIO.unpack(header[..., :_MARIO_WORDS]), PROGRESS.unpack(header[..., _MARIO_WORDS:])


class World(NamedTuple):
    """A game in the middle of a tick.

    `table` holds the sprite list from its back: the oldest is row 0 and the front is row
    `progress.listed - 1`. The sprites created in this tick lie above it, the earliest highest.
    """

    mario: Mario
    progress: Progress
    table: Array  # int32[max_sprites, SPRITE_WORDS]
    total: Array  # rows in use
    tile_map: TileMap

    def with_mario(self, **changes: Any) -> "World":
        return self._replace(mario=MARIO.new(**self.mario._asdict() | changes))

    def with_progress(self, **changes: Any) -> "World":
        return self._replace(progress=PROGRESS.new(**self.progress._asdict() | changes))


class Game(struct.PyTreeNode):
    """One game between ticks. `observe` gives what an agent may see of it."""

    header: Array  # int32[words]: Mario, then Progress
    table: Array  # int32[max_sprites * SPRITE_WORDS]
    tiles: Array  # uint32[2, max_length], packed as in `grids`
    spawns: Array  # uint32[2, max_length]; a spawn point is erased when its sprite has died
    max_rows: int = struct.field(pytree_node=False, default=ROWS)

    @property
    def mario(self) -> Mario:
        return unpack_header(self.header)[0]

    @property
    def progress(self) -> Progress:
        return unpack_header(self.header)[1]

    @property
    def sprites(self) -> Sprite:
        """The list in order, newest first, as fields of shape [max_sprites] padded with zeros."""
        rows = self.table.reshape(*self.table.shape[:-1], -1, SPRITE_WORDS)
        index = self.progress.listed[..., None, None] - 1 - jnp.arange(rows.shape[-2])[:, None]
        return SPRITE.unpack(jnp.where(index >= 0, jnp.take_along_axis(rows, index, axis=-2), 0))
