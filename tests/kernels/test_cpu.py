"""The FFI handler against the header of the installed XLA."""

import shutil
import subprocess

import jax
import pytest

from jaxagents.kernels import cpu


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_offsets_are_those_of_the_header():
    lines = ["#include <cstddef>", '#include "xla/ffi/api/c_api.h"']
    for field, offset in cpu.FFI_OFFSETS.items():
        lines.append(f"static_assert(offsetof({field.replace('.', ', ', 1)}) == {offset});")
    lines.append(f"static_assert(XLA_FFI_Extension_Metadata == {cpu.FFI_METADATA_QUERY});")
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", "-xc++", "-"]
    result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
