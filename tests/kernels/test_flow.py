"""Both schedules of `Flow` against plain Python."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxagents.kernels.batching import any_across_batch
from jaxagents.kernels.tracing import lanewise_with_flow

LANES, ROWS = 5, 6


@lanewise_with_flow
def run_constructs(flow, rows, end):
    """Find the last 7, double rows downward until a 3, and paint row values at their positions."""
    table = rows[:, None]
    seven = flow.find(lambda row, _: row[0] == 7, table, end)
    painted = flow.paint(lambda row: (jnp.minimum(row[0] // 2, 4), row[0]), table, end, 4)
    doubled, three = flow.update(lambda row: (2 * row, row[0] == 3), table, end)
    lane = flow.when(seven < 0, lambda lane: lane.write(doubled[:, 0], 0), flow.open(rows))
    halvings = flow.loop(lambda c: c[0] > 0, lambda c: (c[0] // 2, c[1] + 1), (end, jnp.int32(0)))
    inserted = flow.insert_row(table, end // 2, jnp.array([-1]), end)
    deleted = flow.delete_row(table, end // 2, end)
    return jnp.stack([seven, three, halvings[1]]), lane, painted, inserted[:, 0], deleted[:, 0]


def compute_expected(rows, end):
    last = {value: max((i for i in range(end) if rows[i] == value), default=-1) for value in (7, 3)}
    canvas = [next((v for v in rows[:end] if v // 2 == index), 0) for index in range(4)]
    changes = range(max(last[3], 0), end) if last[7] < 0 else ()
    doubled = [2 * value if i in changes else value for i, value in enumerate(rows)]
    middle = end // 2
    inserted = [*rows[:middle], -1, *rows[middle:end], *rows[end + 1 :]] if end < ROWS else rows
    deleted = [*rows[:middle], *rows[middle + 1 : end], 0, *rows[end:]] if end else rows
    return [last[7], last[3], end.bit_length()], doubled, canvas, inserted, deleted


@given(
    arrays(np.int32, (LANES, ROWS), elements=st.integers(0, 9)),
    arrays(np.int32, LANES, elements=st.integers(0, ROWS)),
)
def test_every_construct(schedule, rows, ends):
    results = jax.device_get(jax.vmap(run_constructs, (1, 0))(rows.T, ends))
    for lane in range(LANES):
        expected = compute_expected(rows[lane].tolist(), int(ends[lane]))
        assert tuple(result[lane].tolist() for result in results) == expected


@lanewise_with_flow
def look_up(flow, index, table):
    return flow.open(table).read(index, 1)[0]


def test_a_shared_table_serves_the_lanes_that_it_is_not_mapped_over(schedule):
    tables, indices = np.arange(30, dtype=np.int32).reshape(3, 10) ** 2, np.int32([7, 2, 9, 0])
    by_table = jax.vmap(jax.vmap(look_up, (0, None)), (None, 0))(indices, tables)
    by_index = jax.vmap(jax.vmap(look_up, (None, 0)), (0, None))(indices, tables)
    np.testing.assert_array_equal(by_table, tables[:, indices])
    np.testing.assert_array_equal(by_index, by_table.T)


def test_any_across_batch_is_one_flag_for_nested_batches():
    nested = jax.vmap(jax.vmap(any_across_batch, out_axes=None), out_axes=None)
    assert nested(jnp.array([[False, False], [True, False]]))
    assert not nested(jnp.zeros((2, 2), bool))
