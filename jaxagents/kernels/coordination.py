"""Barriers and small messages between hosts, through JAX's coordinator.

Unlike a collective, these have no 30-second connection deadline. Unlike a file lock, they need
nothing of the file system. Every host must make the same calls in the same order.
"""

import itertools

import jax
from jax._src import distributed

_TIMEOUT_MS = 20 * 24 * 3600 * 1000  # a host that dies is detected by its missing heartbeat
_exchange_indices = itertools.count()


def wait_for_hosts() -> None:
    if jax.process_count() > 1:
        assert distributed.global_state.client is not None
        distributed.global_state.client.wait_at_barrier("jaxagents", _TIMEOUT_MS)


def exchange_messages(message: str) -> dict[int, str]:
    """A barrier that returns the messages that are not empty, by host index."""
    client, directory = distributed.global_state.client, f"jaxagents/{next(_exchange_indices)}/"
    assert client is not None
    if message:
        client.key_value_set(f"{directory}{jax.process_index()}", message)
    wait_for_hosts()
    entries = client.key_value_dir_get(directory)
    return dict(sorted((int(key.rpartition("/")[2]), value) for key, value in entries))
