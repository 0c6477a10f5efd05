import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxagents.core import hash_table
from jaxagents.core.hash_table import MISSING

find = jax.jit(hash_table.find)


@jax.jit
def insert_in_parallel(table, keys, wanted=True):
    """As `insert` does on an accelerator."""
    wanted = jnp.broadcast_to(wanted, len(keys))
    return hash_table._insert_in_turn(
        hash_table._insert_in_parallel(table, keys, wanted), keys, wanted
    )


@pytest.fixture(
    params=[jax.jit(hash_table.insert), insert_in_parallel], ids=["default", "parallel"]
)
def insert(request):
    return request.param


@given(
    arrays(np.uint32, (5, 16, 2), elements=st.integers(0, 7), fill=st.nothing()),
    arrays(bool, (5, 16), fill=st.nothing()),
)
def test_it_numbers_keys_like_a_dictionary(insert, batches, wanted):
    table, known = hash_table.empty(64, 2), {}
    for keys, mask in zip(batches, wanted, strict=True):
        assert find(table, keys).tolist() == [known.get(tuple(key), MISSING) for key in keys]
        before = len(known)
        table, rows, new = jax.device_get(insert(table, keys, mask))
        for key, row in zip(keys[mask], rows[mask], strict=True):
            assert known.setdefault(tuple(key), row) == row
        assert (rows[~mask] == MISSING).all()
        assert sorted(rows[new]) == list(range(before, len(known)))
    assert table.used == len(known)
    assert not table.refused


def test_keys_that_differ_in_one_bit_never_share_a_row(insert):
    bits = np.arange(7 * 32)
    keys = ((bits[:, None] // 32 == np.arange(7)) << (bits[:, None] % 32)).astype(np.uint32)
    _, rows, _ = insert(hash_table.empty(len(keys), 7), keys)
    assert sorted(rows.tolist()) == bits.tolist()


def test_a_full_table_says_so_and_keeps_what_it_has(insert):
    keys = np.arange(12, dtype=np.uint32)[:, None]
    table, rows, _ = insert(hash_table.empty(8, 1), keys)
    assert table.refused
    assert sorted(rows.tolist()) == [MISSING] * 4 + list(range(8))
    np.testing.assert_array_equal(find(table, keys), rows)


def test_rebuilding_keeps_the_chosen_keys_with_their_values(insert):
    keys = np.random.default_rng(0).integers(0, 2**32, (10_000, 3), np.uint32)
    table, rows, _ = insert(hash_table.empty(11_000, 3), keys)
    values = jnp.zeros(11_000, jnp.uint32).at[rows].set(keys[:, 0])
    table, new_rows = hash_table.rebuilt(table, values % 3 == 0, 5000)
    kept, rows = keys[:, 0] % 3 == 0, np.asarray(find(table, keys))
    assert table.used == kept.sum()
    np.testing.assert_array_equal(rows != MISSING, kept)
    np.testing.assert_array_equal(
        hash_table.moved(values, new_rows, 5000)[rows[kept]], keys[kept, 0]
    )


@pytest.mark.slow
def test_twenty_million_keys():
    batches, size = 2000, 10_000

    def keys_of(batch):
        number = (batch * size + jnp.arange(size)).astype(jnp.uint32)
        return jnp.stack([number & 0xFFF, number >> 12, number & 7, number * 0], axis=1)

    def add(table, batch):
        table, rows, _ = hash_table.insert(table, keys_of(batch))
        return table, rows

    table, rows = jax.lax.scan(add, hash_table.empty(5 * 2**22, 4), jnp.arange(batches))
    assert (table.used, table.refused) == (batches * size, False)
    for batch in (0, 777, batches - 1):
        np.testing.assert_array_equal(find(table, keys_of(batch)), rows[batch])
