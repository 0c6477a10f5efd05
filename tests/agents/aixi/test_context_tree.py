import gzip
import itertools
import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from jaxagents import InputError
from jaxagents.agents import aixi
from jaxagents.agents.aixi import ContextTree, growth
from tests.agents.aixi import reference

DATA = Path(__file__).parent / "data" / "ctw_reference.json.gz"
CASES = json.loads(gzip.decompress(DATA.read_bytes()))["cases"]


def bits(text, width):
    return np.array(list(text), np.uint8).reshape(-1, width)


def log_terms(p1, percepts):
    return np.log(np.where(percepts == 1, p1, 1 - np.asarray(p1, np.float64)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_exact_rational_values(case):
    if case["kind"] == "plain":
        percepts, actions = bits(case["bits"] + "0", 1), None  # one probe asks about the next bit
    else:
        percepts = bits(case["percepts"], case["percept_bits"])
        actions = bits(case["actions"], case["action_bits"])
    p1 = np.asarray(
        aixi.predict_sequence(percepts, actions, case["depth"], case["kind"] == "factored")
    )
    for probe in case["probes"]:
        assert p1.ravel()[probe["position"]] == pytest.approx(probe["p1"], abs=2e-6)
    per_bit = log_terms(p1, percepts)[: -1 if actions is None else None].sum(axis=0)
    assert per_bit.sum() == pytest.approx(case["log_prob"], abs=1e-3)
    assert per_bit == pytest.approx(case.get("log_prob_per_tree", per_bit), abs=1e-3)


@settings(max_examples=12)
@given(st.integers(0, 70), st.integers(1, 50), st.booleans(), st.integers(0, 2**32 - 1))
def test_long_chains_that_split_late(schedule, depth, period, factored, seed):
    """Nearly periodic bits build decisive odds on long chains, which a rare flip then cuts."""
    depth, rng = (0, 33, 70)[depth % 3], np.random.default_rng(seed)
    rows = np.resize(rng.integers(0, 2, (period, 3)), (150, 3)) ^ (rng.random((150, 3)) < 0.01)
    loss = ContextTree.empty(depth, 2, factored).log_loss(rows[:, 1:], rows[:, :1])
    wanted = reference.log_probability(rows[:, 1:], rows[:, :1], depth, factored)
    assert -loss == pytest.approx(wanted, abs=1e-3)


def test_stays_accurate_after_five_million_bits():
    """The source turns round halfway, so that huge odds are built up and then lost again."""
    rng, half, depth = np.random.default_rng(0), 2_500_000, 3
    flips = rng.random(2 * half) < np.repeat([0.1, 0.9], half)
    sequence = np.bitwise_xor.accumulate(flips.astype(np.uint8))
    p1 = np.asarray(aixi.predict_sequence(sequence, depth=depth))

    padded = np.r_[np.zeros(depth, np.int64), sequence]
    codes = sum(padded[depth - age : len(padded) - age] << age for age in range(depth + 1))

    def log_block(table):
        counts = {
            context: table.reshape((2,) * (depth + 1), order="F")[:, *context].reshape(2, -1).sum(1)
            for length in range(depth + 1)
            for context in itertools.product((0, 1), repeat=length)
        }
        return reference.log_weighted(depth, counts)

    for place in (half - 1, half + 3, *range(2 * half - 4000, 2 * half, 250), 2 * half - 1):
        before = np.bincount(codes[:place], minlength=2 ** (depth + 1))
        after = before + (np.arange(len(before)) == codes[place] | 1)
        assert p1[place] == pytest.approx(math.exp(log_block(after) - log_block(before)), abs=1e-4)


def test_grows_and_equals_a_roomy_model_fed_in_other_pieces(monkeypatch):
    monkeypatch.setattr(growth, "_PIECE", 300)  # so that the second growth goes through a file
    sequence = np.random.default_rng(1).integers(0, 2, 3000)
    small, roomy = ContextTree.empty(40, 3, capacity=1), ContextTree.empty(40, 3)
    grown, first = small.update(sequence[:1000])  # which ends inside a percept
    grown, second = grown.update(sequence[1000:])
    assert grown.capacity > grown.used > 2500 > small.capacity
    np.testing.assert_array_equal(np.r_[first, second], roomy.update(sequence)[1])


def test_a_full_store_under_jit_predicts_nan_from_then_on():
    tree = ContextTree.empty(20, capacity=50)
    tree, p1 = jax.jit(ContextTree.update)(tree, np.random.default_rng(2).integers(0, 2, 100))
    assert tree.spoilt
    assert np.isnan(p1).all()
    assert np.isnan(tree.predict())
    with pytest.raises(InputError, match="ran out of room"):
        tree.sample(jax.random.key(0), 3)


def test_numbers_that_are_no_bits_give_nan_under_jit():
    assert np.isnan(jax.jit(aixi.predict_sequence)(jnp.array([1, -1, 1]))).all()


def test_a_long_sample_goes_on_learning_from_itself():
    """A KT estimator draws its bias once, so the two halves agree although the biases vary."""
    keys = jax.random.split(jax.random.key(1), 50)
    samples = jax.vmap(lambda key: ContextTree.empty(0, capacity=9).sample(key, np.int64(3000)))(
        keys
    )
    first, second = np.reshape(samples, (50, 2, -1)).mean(axis=2).T
    assert np.abs(first - second).max() < 0.07 < first.std()


def test_lanes_are_independent_under_jit_and_vmap(schedule):
    rows = np.random.default_rng(3).random((3, 200, 3)) < np.array([0.1, 0.5, 0.9])[:, None, None]
    together = jax.jit(jax.vmap(lambda r: aixi.predict_sequence(r[:, 1:], r[:, :1], 12, True)))(
        rows
    )
    for lane, p1 in zip(rows, together, strict=True):
        wanted = reference.log_probability(lane[:, 1:], lane[:, :1], 12, True)
        assert log_terms(p1, lane[:, 1:]).sum() == pytest.approx(wanted, abs=1e-3)


def test_predict_tells_what_update_would_find():
    rng = np.random.default_rng(4)
    percepts, actions = rng.integers(0, 2, (60, 2)), rng.integers(0, 2, (60, 1))
    empty = ContextTree.empty(9, 2)
    p1, tree = empty.update(percepts, actions)[1], empty.update(percepts[:59], actions[:59])[0]
    assert tree.predict(actions[59]) == pytest.approx(float(p1[59, 0]), abs=1e-6)


@pytest.mark.parametrize(
    ("depth", "factored", "cycles"),
    [(0, False, 2), (3, False, 0), (5, False, 12), (2, True, 3), (40, True, 30)],
)
def test_samples_follow_a_mixture_that_learns_along_the_path(schedule, depth, factored, cycles):
    rng, draws = np.random.default_rng(depth), 100_000
    past = np.resize([[0, 0, 1], [0, 1, 1], [1, 0, 0]], (cycles, 3)) ^ (
        rng.random((cycles, 3)) < 0.1
    )
    tree = ContextTree.empty(depth, 2, factored).update(past[:, 1:], past[:, :1])[0]
    plan = np.array([[0], [1], [0], [0]])
    samples = jax.vmap(lambda key: tree.sample(key, plan))(
        jax.random.split(jax.random.key(0), draws)
    )
    seen = np.bincount(np.packbits(np.asarray(samples).reshape(draws, 8)), minlength=256)

    actions = np.r_[past[:, :1], plan]
    futures = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(256, 4, 2)
    blocks = np.exp(
        [
            reference.log_probability(np.r_[past[:, 1:], f], actions, depth, factored)
            for f in futures
        ]
    )
    expected = draws * blocks / blocks.sum()
    cell = np.where(expected < 8, expected.argmin(), np.arange(256))  # pool the rare futures
    cell = np.unique(cell, return_inverse=True)[1]
    assert stats.chisquare(np.bincount(cell, seen), np.bincount(cell, expected)).pvalue > 1e-3


@given(st.lists(st.integers(0, 1), min_size=1, max_size=12), st.integers(1, 9))
def test_the_suffix_tree_is_the_most_probable_of_all(pattern, repeats):
    sequence = np.array((pattern * repeats * 3)[:60] + pattern[::2])
    [(_, counts)] = reference.counts_by_context(
        sequence[:, None].tolist(), [()] * len(sequence), 3, False
    )
    scores = {
        frozenset(leaves): sum(reference.log_kt(*counts.get(c, (0, 0))) for c in leaves)
        - code * math.log(2)
        for leaves, code in reference.suffix_trees(3)
    }
    leaves = ContextTree.empty(3).update(sequence)[0].suffix_tree().leaves
    found = {tuple(map(int, leaf.context[::-1])): [leaf.zeros, leaf.ones] for leaf in leaves}
    assert scores[frozenset(found)] == pytest.approx(max(scores.values()))
    assert found == {context: counts.get(context, [0, 0]) for context in found}


def test_the_source_of_the_slides_is_recovered_and_printed():
    rng, sequence = np.random.default_rng(5), [0, 0]
    for chance in rng.random(20_000):
        sequence.append(int(chance < (0.1 if sequence[-1] else 0.3 if sequence[-2] else 0.5)))
    found = ContextTree.empty(48).update(sequence)[0].suffix_tree()
    wanted = {"00": 0.5, "10": 0.3, "1": 0.1}
    assert {leaf.context: leaf.p1 for leaf in found.leaves} == pytest.approx(wanted, abs=0.02)
    assert [line.split()[0] for line in str(found).splitlines()] == ["context", "…00", "…10", "…1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"percepts": [[0], [2]]}, "only the numbers 0 and 1"),
        ({"percepts": "0101"}, "only the numbers 0 and 1"),
        ({"percepts": [[0], [1, 1]]}, "equal lengths"),
        ({"percepts": [[0], [1]], "actions": [[1]]}, r"actions must be bits\[T, A\]"),
        ({"percepts": [[0]], "depth": -1}, "depth must be"),
        ({"percepts": [[0]], "depth": 10**6}, "depth must be"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        aixi.predict_sequence(**arguments)


def test_an_empty_sequence_has_no_predictions():
    assert aixi.predict_sequence(jnp.zeros((0, 2))).shape == (0, 2)


def test_the_padding_of_a_chunk_needs_no_capacity():
    tree = ContextTree.empty(capacity=400)
    # The history has space for the 65 bits, but not for the 256 to which they are padded.
    tree = tree.replace(position=jnp.int32(32 * (len(tree.history) - 2) - 65))
    assert np.isfinite(tree.update(np.zeros(65, int))[1]).all()


@pytest.mark.slow
def test_a_million_bits_have_finite_predictions():
    p1 = aixi.predict_sequence(np.zeros(10**6, int))
    assert np.isfinite(p1).all()
    assert p1[-1] < 1e-5
    tree = ContextTree.empty()
    for _ in range(530):
        tree, p1 = tree.update(np.zeros(500, int))
    assert np.isfinite(p1).all()


def test_actions_must_have_the_width_of_the_history():
    tree = ContextTree.empty(9, 2).update(np.zeros((60, 2)), np.zeros((60, 1)))[0]
    for action in ((), [0, 1]):
        with pytest.raises(InputError, match=f"action must be 1 bits wide.* not {len(action)}"):
            tree.predict(action)
    with pytest.raises(InputError, match="actions must be 1 bits wide"):
        tree.update([[0, 1]], [[1, 1]])
    with pytest.raises(InputError, match="actions must be 1 bits wide"):
        tree.sample(jax.random.key(0), 3)
    assert np.isnan(jax.jit(ContextTree.predict)(tree, jnp.array([0, 1])))
