"""The results of `jaxagents verify`, from plain Python implementations.

`python -m tests.bench.references` rewrites the digests that ship in the package.
"""

import collections
import functools
import json

import jax
import numpy as np

import jaxagents
from jaxagents.bench import inputs, verify, workloads
from tests.agents.aixi import reference as reference_ctw
from tests.bench import reference_small_games
from tests.envs.mario.reference_game import ReferenceGame
from tests.envs.mario.reference_levels import ReferenceLevel


def generate_levels():
    levels = [ReferenceLevel(*settings) for settings in inputs.make_level_settings().tolist()]

    def pad_grid(grid):
        return np.pad(np.uint8(grid), ((0, 0), (0, inputs.MAX_LEVEL_LENGTH - grid.shape[1])))

    return {
        "tiles": [pad_grid(level.tiles) for level in levels],
        "spawns": [pad_grid(level.spawns) for level in levels],
        "exit_column": [level.exit_column for level in levels],
    }


def play_mario():
    episodes, settings = [], inputs.make_level_settings()[: inputs.GAME_COUNT].tolist()
    for level_settings, time_limit, mode, key_masks in zip(
        settings, *inputs.make_game_inputs(), strict=True
    ):
        level = ReferenceLevel(*level_settings)
        game = ReferenceGame(level.tiles, level.spawns, level.exit_column, time_limit, mode)
        views = []
        for keys in key_masks.tolist():
            is_finished = views and views[-1]["status"]
            views.append(views[-1] if is_finished else game.observe() | {"overflow": False})
            game.tick(keys)
        episodes.append(views)
    return {name: [[view[name] for view in views] for views in episodes] for name in episodes[0][0]}


def play_small_game(name):
    env = jaxagents.make(name)
    actions, key_data = inputs.make_small_game_inputs(name, env.num_actions)
    draw_words = jax.vmap(jax.vmap(lambda key: jax.random.bits(key, (env.random_words,), "uint32")))
    all_words = draw_words(jax.random.wrap_key_data(key_data, impl="threefry2x32")).tolist()
    percepts = np.array(
        [
            list(reference_small_games.GAMES[name](words[0], zip(row, words[1:], strict=True)))
            for row, words in zip(actions.tolist(), all_words, strict=True)
        ]
    )
    return {"observation": percepts[..., 0], "reward": percepts[..., 1]}


def fill_hash_table():
    keys, indices, mask = inputs.make_insertions()
    inserted_keys = list(map(tuple, keys[indices[mask]].tolist()))
    table, keys = collections.Counter(inserted_keys), list(map(tuple, keys.tolist()))
    return {
        "found": [key in table for key in keys],
        "stored_keys": [key for key in keys if key in table],
        "inserted_keys": inserted_keys,
        "insertion_counts": [table[key] for key in keys],
        "creation_counts": [key in table for key in keys],
        "used": len(table),
        "refused": False,
    }


def update_q_values(rule):
    values, history = np.zeros((inputs.STATE_COUNT, inputs.ACTION_COUNT)), []
    traces = [[] for _ in range(inputs.TABLE_LANES)]
    for step in zip(*(field.tolist() for field in inputs.make_transitions()), strict=True):
        previous = values.tolist()
        for lane, (state, action, target, is_greedy, done) in enumerate(zip(*step, strict=True)):
            error = target - previous[state][action]
            earlier_error = target - max(previous[state]) if rule == "peng" else error
            earlier = [None if entry == (state, action) else entry for entry in traces[lane]]
            trace = [(state, action), *earlier][: inputs.TRACE_LENGTH]
            for age, entry in enumerate(trace):
                if entry:
                    weight = inputs.ALPHA * inputs.TRACE_DECAY**age
                    values[entry] += weight * (earlier_error if age else error)
            traces[lane] = [] if done or (rule == "watkins" and not is_greedy) else trace
        history.append(values)
        values = np.floor(values)
    return {"values": history}


def list_stored_nodes(depth, counts):
    """A compressed tree stores its branchings, and the full contexts that occurred twice.

    The all-zero context is stored from the start.
    """
    counts = {(0,) * length: [0, 0] for length in range(depth + 1)} | counts
    for context, (zeros, ones) in counts.items():
        branches = (*context, 0) in counts and (*context, 1) in counts
        if branches or (len(context) == depth and (zeros + ones > 1 or not any(context))):
            yield [len(context), zeros, ones]


def learn_sequences(depth, factored):
    results = collections.defaultdict(list)
    for percepts, actions, probe in zip(
        *inputs.make_sequences(), inputs.get_probe_cycles(), strict=True
    ):
        trees = reference_ctw.counts_by_context(
            percepts.tolist(), actions.tolist(), depth, factored
        )
        nodes = sorted(node for tree in trees for node in list_stored_nodes(*tree))
        before, after = (
            reference_ctw.log_probability(percepts[:end], actions[:end], depth, factored)
            for end in (probe, probe + 1)
        )
        results["nodes_in_use"].append(len(nodes))
        results["node_counts"] += nodes
        results["probability"].append(round(np.exp(after - before), 9))
        total = sum(reference_ctw.log_weighted(*tree) for tree in trees)
        results["log_probability"].append(round(total, 9))
    return results


REFERENCES = {
    "mario/levels": generate_levels,
    "mario/ticks": play_mario,
    **{f"small-games/{n}": functools.partial(play_small_game, n) for n in workloads.SMALL_GAMES},
    "q-table/keys": fill_hash_table,
    **{f"q-table/{rule}": functools.partial(update_q_values, rule) for rule in workloads.Q_RULES},
    **{n: functools.partial(learn_sequences, *pair) for n, pair in workloads.CTW_SETTINGS.items()},
}

if __name__ == "__main__":
    digests = {name: verify.summarize_results(derive()) for name, derive in REFERENCES.items()}
    verify.REFERENCE_FILE.write_text(json.dumps(digests, indent=1) + "\n", encoding="utf-8")
