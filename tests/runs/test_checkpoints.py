import json
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from jaxagents.runs import checkpoints


def save_and_restore(path, tree, template=None):
    checkpoints.save(path, tree, {})
    return checkpoints.restore(path, tree if template is None else template, False)[0]


@pytest.mark.parametrize(
    "dtype", ["float8_e4m3fn", "float8_e3m4", "bfloat16", "int4", "bool", "complex128", "int64"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (5000, 2)])
def test_every_dtype_keeps_its_bits(dtype, shape, tmp_path):
    array = (np.random.default_rng(0).random(shape) < 0.01 + (shape == (3,))).astype(dtype)
    restored = save_and_restore(tmp_path / "file", {"a": array})["a"]
    assert (restored.dtype, restored.shape) == (array.dtype, shape)
    assert restored.tobytes() == array.tobytes()


def test_a_key_keeps_its_generator(tmp_path):
    key = jax.random.key(1, impl="rbg")
    for template in (key, jax.random.key(0)):
        assert save_and_restore(tmp_path / "file", [key], [template])[0] == key


def test_a_state_opens_in_the_other_precision(tmp_path):
    wide, narrow = [np.float64([0.5]), np.int64([3])], [np.float32([0.5]), np.int32([3])]
    for stored, template in ((wide, narrow), (narrow, wide)):
        assert repr(save_and_restore(tmp_path / "file", stored, template)) == repr(template)


def test_a_mostly_empty_table_has_the_size_of_its_used_rows(tmp_path):
    random, used_rows = np.random.default_rng(0), 1000
    values, slots = np.zeros((10**6, 8), np.float32), np.full(2 * 10**6, -1, np.int32)
    values[:used_rows] = random.normal(size=(used_rows, 8))
    values[0, :2] = -0.0, np.nan
    slots[random.choice(len(slots), used_rows, replace=False)] = range(used_rows)
    restored = save_and_restore(tmp_path / "file", [values, slots])
    assert [array.tobytes() for array in restored] == [values.tobytes(), slots.tobytes()]
    assert (tmp_path / "file").stat().st_size < used_rows * (32 + 8) + 1000


def test_format_1_opens_with_an_rbg_key_and_float8(tmp_path):
    tree = {"a": np.array([1.5], jnp.float8_e4m3fn), "key": jax.random.key(1, impl="rbg")}
    arrays = tree | {"key": np.asarray(jax.random.key_data(tree["key"]))}
    checksum = zlib.crc32(b"{}" + arrays["a"].tobytes() + arrays["key"].tobytes())
    metadata = {"format": "1", "details": json.dumps({}), "crc32": str(checksum)}
    safetensors.numpy.save_file(arrays, tmp_path / "file", metadata)
    restored = checkpoints.restore(tmp_path / "file", tree, False)[0]
    assert (restored["a"].tolist(), restored["key"]) == ([1.5], tree["key"])


def test_damaged_metadata_is_detected_without_reading_the_arrays(tmp_path):
    path = tmp_path / "file"
    checkpoints.save(path, [np.zeros(1)], {"alpha": 12345})
    path.write_bytes(path.read_bytes().replace(b"12345", b"12346"))
    with pytest.raises(checkpoints.DamagedFileError):
        checkpoints.read_header(path)
