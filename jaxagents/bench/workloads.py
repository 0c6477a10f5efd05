"""What the device check computes. Every workload is jitted, so it runs on the default device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents import envs
from jaxagents.agents.aixi import ContextTree
from jaxagents.agents.aixi.nodes import WIDTH, Node
from jaxagents.agents.tabular import updates
from jaxagents.bench import inputs
from jaxagents.core import hash_table
from jaxagents.envs import mario

Results = dict[str, Any]  # arrays by name

SMALL_GAMES = (
    *("coin-flip", "maze-1d", "cheese-maze", "grid-4x4", "tiger", "extended-tiger"),
    *("tictactoe", "biased-rps", "kuhn-poker", "pacman"),
)


@jax.jit
@jax.vmap
def _generate_levels(settings: Array) -> mario.Level:
    seed, difficulty, level_type, length = settings
    return mario.generate_level(seed, difficulty, level_type, length, inputs.MAX_LEVEL_LENGTH)


def generate_levels() -> Results:
    levels = _generate_levels(inputs.make_level_settings())
    tiles, spawns = jax.jit(mario.level_grids)(levels)
    return {"tiles": tiles, "spawns": spawns, "exit_column": levels.exit_column}


def play_mario() -> Results:
    """Every field of the view before each tick, as [games, ticks, ...]."""

    def play(level: mario.Level, game_inputs: Any) -> mario.View:
        def step(game: mario.Game, keys: Array) -> tuple[mario.Game, mario.View]:
            return mario.tick(game, keys), mario.observe(game)

        game = mario.start(level, game_inputs.time_limit, game_inputs.mode)
        return lax.scan(step, game, game_inputs.key_masks)[1]

    levels = jax.device_get(_generate_levels(inputs.make_level_settings()))
    levels = jax.tree.map(lambda rows: rows[: inputs.GAME_COUNT], levels)
    return jax.jit(jax.vmap(play))(levels, inputs.make_game_inputs())._asdict()


def play_small_game(name: str) -> Results:
    """The observations and rewards after each action, as [lanes, cycles]."""
    env = envs.make(name)

    def play(actions: Array, key_data: Array) -> Results:
        def step(state: Any, action_and_key: tuple[Array, Array]) -> tuple[Any, Results]:
            state, timestep = env.step(state, *action_and_key)
            return state, {"observation": timestep.observation, "reward": timestep.reward}

        keys = jax.random.wrap_key_data(key_data, impl="threefry2x32")
        return lax.scan(step, env.reset(keys[0])[0], (actions, keys[1:]))[1]

    return jax.jit(jax.vmap(play))(*inputs.make_small_game_inputs(name, env.num_actions))


def fill_hash_table() -> Results:
    """The table's contents by key, which do not depend on how rows are numbered."""

    def insert(table: hash_table.HashTable, batch: tuple[Array, Array]) -> Any:
        table, rows, is_new = hash_table.insert(table, *batch)
        return table, (rows, is_new)

    @jax.jit
    def fill(keys: Array, indices: Array, mask: Array) -> Any:
        table, (rows, is_new) = lax.scan(
            insert, hash_table.empty(*keys.shape), (keys[indices], mask)
        )
        return table, rows, is_new, hash_table.find(table, keys)

    keys, indices, mask = inputs.make_insertions()
    table, rows, is_new, found_rows = jax.device_get(fill(keys, indices, mask))
    is_found, has_row = found_rows != hash_table.MISSING, rows != hash_table.MISSING

    def count_by_key(selected: np.ndarray) -> np.ndarray:
        return np.where(is_found, np.bincount(rows[selected], minlength=len(keys))[found_rows], 0)

    return {
        "found": is_found,
        "stored_keys": table.keys[found_rows[is_found]],
        "inserted_keys": table.keys[rows[has_row]],
        "insertion_counts": count_by_key(has_row),
        "creation_counts": count_by_key(is_new),
        "used": table.used,
        "refused": table.refused,
    }


def update_q_values(rule: updates.Rule) -> Results:
    """The values after each step, as [steps, states, actions]."""
    keys = jnp.asarray(inputs.make_table_keys(inputs.STATE_COUNT))

    def step(carry: Any, transitions: Any) -> tuple[Any, Array]:
        table, values, trace = carry
        table, rows, _ = hash_table.insert(table, keys[transitions.state])
        transition = updates.Transition(rows, *transitions[1:])
        values, trace = updates.q_lambda(
            values, trace, transition, rule, inputs.ALPHA, inputs.TRACE_DECAY
        )
        found_rows = hash_table.find(table, keys)
        by_state = jnp.where(found_rows[:, None] == hash_table.MISSING, 0, values[found_rows])
        # Rounding to integers keeps the next step's sums within float32's 24 bits.
        return (table, jnp.floor(values), trace), by_state

    @jax.jit
    def learn(transitions: inputs.Transitions) -> Array:
        capacity = inputs.STATE_COUNT + inputs.TABLE_LANES
        values = jnp.zeros((capacity, inputs.ACTION_COUNT), jnp.float32)
        trace = jnp.full((inputs.TABLE_LANES, inputs.TRACE_LENGTH), updates.NO_ENTRY, jnp.int32)
        start = (hash_table.empty(capacity, keys.shape[1]), values, trace)
        return lax.scan(step, start, transitions)[1]

    return {"values": learn(inputs.make_transitions())}


def learn_sequences(depth: int, factored: bool) -> Results:
    """Each tree's nodes as sorted rows of (depth, zeros, ones), and its predictions."""

    def learn(percepts: Array, actions: Array) -> tuple[ContextTree, Array]:
        tree = ContextTree.empty(depth, inputs.PERCEPT_BITS, factored, capacity=2 * percepts.size)
        return tree.update(percepts, actions)

    percepts, actions = inputs.make_sequences()
    trees, p1 = jax.device_get(jax.jit(jax.vmap(learn))(percepts, actions))
    header_rows, node_counts = inputs.PERCEPT_BITS if factored else 1, []
    for words, used in zip(trees.nodes, trees.used, strict=True):
        node = Node(*words.reshape(-1, WIDTH)[header_rows:used].T)
        node_counts += sorted(np.stack([node.depth, node.zeros, node.ones], axis=1).tolist())
    by_cycle = np.where(percepts == 1, p1, 1 - p1.astype(np.float64)).prod(axis=2)
    return {
        "nodes_in_use": trees.used - header_rows,
        "node_counts": node_counts,
        "probability": by_cycle[np.arange(len(by_cycle)), inputs.get_probe_cycles()],
        "log_probability": np.log(by_cycle).sum(axis=1),
    }


Q_RULES: tuple[updates.Rule, ...] = ("watkins", "mcgovern", "peng")
CTW_SETTINGS = {"ctw/plain": (8, False), "ctw/factored": (36, True)}  # depth, factored
WORKLOADS: dict[str, Callable[[], Results]] = {
    "mario/levels": generate_levels,
    "mario/ticks": play_mario,
    **{f"small-games/{name}": functools.partial(play_small_game, name) for name in SMALL_GAMES},
    "q-table/keys": fill_hash_table,
    **{f"q-table/{rule}": functools.partial(update_q_values, rule) for rule in Q_RULES},
    **{name: functools.partial(learn_sequences, *pair) for name, pair in CTW_SETTINGS.items()},
}
