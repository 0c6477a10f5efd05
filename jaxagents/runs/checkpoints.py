"""Pytrees as safetensors files: plain arrays under their paths, with JSON metadata."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from jaxagents.core.checks import InputError
from jaxagents.core.files import StrPath, replacing
from jaxagents.runs.array_encoding import Layout, decode_arrays, encode_arrays

FORMAT_VERSION = 2

_READABLE_FORMATS = ("1", "2")
_FLOAT8_DTYPES = {  # format 1 stored them under these names, which safetensors cannot give to NumPy
    "F8_E4M3": jnp.float8_e4m3fn,
    "F8_E4M3FNUZ": jnp.float8_e4m3fnuz,
    "F8_E5M2": jnp.float8_e5m2,
    "F8_E5M2FNUZ": jnp.float8_e5m2fnuz,
    "F8_E8M0": jnp.float8_e8m0fnu,
}


class DamagedFileError(InputError):
    pass


class Header(NamedTuple):
    details: dict[str, Any]
    layouts: dict[str, Layout]
    key_impls: dict[str, str]  # the generator of each PRNG key
    arrays_checksum: str
    checksum_prefix: str  # format 1 has one checksum, of the details and then the arrays


def list_files(run_directory: Path) -> list[Path]:
    """A run's checkpoints, the newest first."""
    return sorted(run_directory.glob(f"checkpoints/{'[0-9]' * 10}.safetensors"), reverse=True)


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def named_leaves(tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def shapes(tree: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in jax.tree.leaves(tree)]


def _checksum(arrays: Mapping[str, np.ndarray], details: str) -> str:
    total = zlib.crc32(details.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return str(total)


def save(path: Path, tree: Any, details: Mapping[str, Any]) -> None:
    arrays = {
        name: np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf, order="C")
        for name, leaf in named_leaves(tree).items()
    }
    arrays, layouts = encode_arrays(arrays)
    keys = {name: leaf for name, leaf in named_leaves(tree).items() if is_key(leaf)}
    metadata = {
        "format": str(FORMAT_VERSION),
        "details": json.dumps(details),
        "layouts": json.dumps(layouts),
        "key_impls": json.dumps({name: str(jax.random.key_impl(k)) for name, k in keys.items()}),
        "arrays_crc32": _checksum(arrays, json.dumps(layouts)),
    }
    metadata["crc32"] = _compute_header_checksum(metadata)
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:  # a full disk, for one
            raise OSError(f"cannot write {path}: {error}") from None


def _compute_header_checksum(metadata: Mapping[str, str]) -> str:
    return _checksum(
        {}, json.dumps(sorted(item for item in metadata.items() if item[0] != "crc32"))
    )


def _create_damage_error(path: Path, cause: Any) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged, or not a jaxagents file: {cause}")


def read_header(path: Path) -> Header:
    """Reads no array."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _parse_header(path, file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise _create_damage_error(path, error) from None


def _parse_header(path: Path, metadata: Mapping[str, str]) -> Header:
    version = metadata.get("format", "1")
    if version not in _READABLE_FORMATS:
        raise InputError(f"{path} has format {version}, and this jaxagents reads 1 and 2")
    if version != "1" and metadata.get("crc32") != _compute_header_checksum(metadata):
        raise _create_damage_error(path, "its checksum is wrong")
    try:
        details = json.loads(metadata["details"])
        if version == "1":
            return Header(details, {}, {}, metadata["crc32"], metadata["details"])
        layouts, key_impls = json.loads(metadata["layouts"]), json.loads(metadata["key_impls"])
        return Header(details, layouts, key_impls, metadata["arrays_crc32"], metadata["layouts"])
    except (KeyError, json.JSONDecodeError):
        raise _create_damage_error(path, "its metadata is incomplete") from None


def _read_file(path: Path) -> tuple[dict[str, np.ndarray], Header]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = _parse_header(path, file.metadata() or {}), file.keys()
            float8_names = {n for n in names if file.get_slice(n).get_dtype() in _FLOAT8_DTYPES}
            tensors = {name: file.get_tensor(name) for name in names if name not in float8_names}
        for name, raw in safetensors.deserialize(path.read_bytes()) if float8_names else ():
            if name in float8_names:
                values = np.frombuffer(raw["data"], _FLOAT8_DTYPES[raw["dtype"]])
                tensors[name] = values.reshape(raw["shape"])
    except safetensors.SafetensorError as error:
        raise _create_damage_error(path, error) from None
    if header.arrays_checksum != _checksum(tensors, header.checksum_prefix):
        raise _create_damage_error(path, "its checksum is wrong")
    return decode_arrays(tensors, header.layouts), header


def read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays by path, and the details."""
    arrays, header = _read_file(path)
    return arrays, header.details


def restore(
    path: Path,
    template: Any,
    may_grow: bool,
    *,
    check_shapes: bool = True,
    upgrade: Callable[[Any], Any] = dict,
) -> tuple[Any, dict[str, Any]]:
    """The pytree that has the template's structure, shapes and dtypes, and the details.

    With `may_grow`, arrays may be longer than the template's.
    """
    arrays, header = _read_file(path)
    arrays = upgrade(arrays)
    leaves = []
    for name, expected in named_leaves(template).items():
        leaf = _convert_leaf(arrays.get(name), expected, header.key_impls.get(name))
        fixed = slice(int(may_grow), None)
        if leaf is None or (check_shapes and leaf.shape[fixed] != expected.shape[fixed]):
            raise InputError(f"{path} does not fit its run's config.toml: {name} differs")
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(template), leaves), header.details


def _convert_leaf(array: Any, expected: Any, key_impl: str | None) -> Any:
    """A stored array with the dtype of `expected`, or None if it has another kind of value."""
    if array is None:
        return None
    if is_key(expected):
        try:
            if key_impl:
                return jax.random.wrap_key_data(array, impl=key_impl)
            return jax.random.wrap_key_data(array, dtype=expected.dtype)
        except TypeError:
            return None
    dtypes = {array.dtype.name, expected.dtype.name}
    # The run may have been trained with another value of `jax_enable_x64`.
    is_other_width = dtypes in ({f"{kind}32", f"{kind}64"} for kind in ("float", "int", "uint"))
    return array.astype(expected.dtype, copy=False) if len(dtypes) == 1 or is_other_width else None


def save_policy(variables: Mapping[str, Any], path: StrPath) -> None:
    """Write one network's Flax variables to a file that `run.start_from` accepts."""
    save(Path(path), variables, {"holds": "policy"})


def load_policy(path: Path) -> Any:
    arrays, details = read(path)
    if details.get("holds") != "policy":
        raise InputError(f"{path} was not written by save_policy; for a run, name its folder")
    return traverse_util.unflatten_dict(arrays, sep="/")
