"""Seeded inputs of the device check, shared with the plain references that derive its digests."""

import zlib
from typing import NamedTuple

import numpy as np

LEVEL_COUNT, MAX_LEVEL_LENGTH, GAME_COUNT, TICK_COUNT = 1024, 200, 192, 256
SMALL_GAME_LANES, SMALL_GAME_CYCLES = 16, 256
TABLE_LANES, TABLE_STEPS = 4096, 6
STATE_COUNT, ACTION_COUNT, TRACE_LENGTH = 1024, 4, 4
# Powers of two keep every Q(λ) update exact in float32, in any order of summation. Fewer than
# 1 / ALPHA lanes share an entry, so updates are added and never averaged.
ALPHA, TRACE_DECAY = 1 / 64, 0.5
SEQUENCE_COUNT, SEQUENCE_CYCLES, PERCEPT_BITS = 40, 160, 2


def draw_integers(stream: str, low: int, high: int, *shape: int) -> np.ndarray:
    """int64[*shape] in [low, high), from a raw bit stream, which NumPy keeps stable."""
    words = np.random.PCG64(zlib.crc32(stream.encode())).random_raw(shape)
    return (words % np.uint64(high - low)).astype(np.int64) + low


def make_level_settings() -> np.ndarray:
    """int32[LEVEL_COUNT, (seed, difficulty, level type, length)]. Games use the first rows."""
    bounds = ((-(2**31), 2**31), (0, 41), (0, 3), (50, MAX_LEVEL_LENGTH + 1))
    columns = [draw_integers(f"level {i}", *pair, LEVEL_COUNT) for i, pair in enumerate(bounds)]
    columns[1][:GAME_COUNT] %= 16  # so that games last, and fit the default sprite table
    return np.stack(columns, axis=1).astype(np.int32)


class GameInputs(NamedTuple):
    time_limit: np.ndarray  # int32[GAME_COUNT]
    mode: np.ndarray  # int32[GAME_COUNT]
    key_masks: np.ndarray  # int32[GAME_COUNT, TICK_COUNT]


def make_game_inputs() -> GameInputs:
    percentages = np.array([15, 85, 5, 55, 60])  # of left, right, down, jump and speed
    pressed = draw_integers("keys", 0, 100, GAME_COUNT, TICK_COUNT, 5) < percentages
    hold_ticks = draw_integers("hold", 1, 7, GAME_COUNT, 1)
    masks = np.take_along_axis(
        pressed @ (1 << np.arange(5)), np.arange(TICK_COUNT) // hold_ticks, axis=1
    )
    time_limit = np.where(np.arange(GAME_COUNT) % 8, 200, 10)
    mode = np.minimum(draw_integers("mode", 0, 4, GAME_COUNT), 2)
    return GameInputs(*(values.astype(np.int32) for values in (time_limit, mode, masks)))


def make_small_game_inputs(name: str, action_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Actions int32[lanes, cycles], and key data uint32[lanes, 1 + cycles, 2] from the reset on."""
    lanes, cycles = SMALL_GAME_LANES, SMALL_GAME_CYCLES
    actions = draw_integers(f"{name} actions", 0, action_count, lanes, cycles)
    key_data = draw_integers(f"{name} keys", 0, 2**32, lanes, 1 + cycles, 2)
    return actions.astype(np.int32), key_data.astype(np.uint32)


def make_table_keys(count: int) -> np.ndarray:
    """Distinct keys uint32[count, 3], many of which differ in only one word."""
    digits = np.arange(count)[:, None] // [1, 32, 1024] % 32
    return (digits * 0x9E3779B1 % 2**32).astype(np.uint32)


def make_insertions() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keys uint32[K, 3]; and for each [step, lane], a key's index and whether it is inserted."""
    keys, shape = make_table_keys(2 * TABLE_LANES), (TABLE_STEPS, TABLE_LANES)
    indices = draw_integers("key indices", 0, len(keys), *shape)
    indices[:, ::4] %= 8  # about 128 lanes contend for each of these keys
    return keys, indices, draw_integers("insertion mask", 0, 8, *shape) > 0


class Transitions(NamedTuple):
    """Each field is [TABLE_STEPS, TABLE_LANES]."""

    state: np.ndarray
    action: np.ndarray
    target: np.ndarray
    next_is_greedy: np.ndarray
    done: np.ndarray


def make_transitions() -> Transitions:
    shape = (TABLE_STEPS, TABLE_LANES)
    states = draw_integers("states", 0, STATE_COUNT, *shape).astype(np.int32)
    states[2:, ::4] = states[:-2, ::4].copy()  # revisits replace entries of a trace
    return Transitions(
        states,
        draw_integers("actions", 0, ACTION_COUNT, *shape).astype(np.int32),
        draw_integers("targets", -1024, 1025, *shape).astype(np.float32),
        draw_integers("greedy", 0, 5, *shape) > 0,
        draw_integers("done", 0, 10, *shape) == 0,
    )


def make_sequences() -> tuple[np.ndarray, np.ndarray]:
    """Percepts uint8[sequences, cycles, PERCEPT_BITS] and actions uint8[sequences, cycles, 1].

    They are periodic with rare flips, so that long chains of the context tree split late.
    """
    shape = (SEQUENCE_COUNT, SEQUENCE_CYCLES, 1 + PERCEPT_BITS)
    phases = np.arange(SEQUENCE_CYCLES)[:, None] % (1 + np.arange(SEQUENCE_COUNT))[:, None, None]
    bits = np.take_along_axis(draw_integers("patterns", 0, 2, *shape), phases, axis=1)
    bits = (bits ^ (draw_integers("flips", 0, 40, *shape) == 0)).astype(np.uint8)
    return bits[..., 1:], bits[..., :1]


def get_probe_cycles() -> np.ndarray:
    """For each sequence, the cycle whose percept's probability is checked on its own."""
    return draw_integers("probes", 1, SEQUENCE_CYCLES, SEQUENCE_COUNT)
