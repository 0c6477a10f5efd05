import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Never, NewType, Optional

import jax
import numpy as np
import pytest

from jaxagents import InputError, setting
from jaxagents.core.settings import Settings

type Count = int
type Pair[Item] = tuple[Item, Item]


class Colour(enum.Enum):
    RED = 1


class Early(Settings):
    quoted: "Late" = 1
    nested: Optional["Late"] = None


type Late = int


def create_class(annotation, **limits):
    namespace = {"__annotations__": {"value": annotation}, "value": setting(None, **limits)}
    return type("Part", (Settings,), namespace | {"__module__": __name__})


@pytest.mark.parametrize(
    ("annotation", "given", "expected", "invalid"),
    [
        (None | int, 3, 3, "3"),
        ("int | None", 3.0, 3, 3.5),
        (Count, 3, 3, "3"),
        (Count | None, None, None, "3"),
        (Pair[float], [1, 2], (1.0, 2.0), [1, 2, 3]),
        (float | int, 3, 3, "3"),
        (Annotated[int, "unit"], 3, 3, True),
        (NewType("Seed", int), 3, 3, None),
        (Literal[1, "auto"], "AUTO", "auto", 2),
        (Sequence[int], [1], (1,), [1, "2"]),
        (Mapping[str, float], {"a": 1}, {"a": 1.0}, {"a": "b"}),
        (Callable[[int], int], abs, abs, 3),
        (type[Settings], Early, Early, int),
        (Colour, "red", Colour.RED, "blue"),
        (jax.Array, [1, 2], (1, 2), "text"),
        (np.dtype, np.float32, np.float32, 3),
        (str, "a", "a", np.zeros(2)),
    ],
)
def test_every_annotation_is_checked(annotation, given, expected, invalid):
    cls = create_class(annotation)
    assert repr(cls(value=given).value) == repr(expected)
    with pytest.raises(InputError, match=r"^value: must be "):
        cls(value=invalid)


@pytest.mark.parametrize("name", ["quoted", "nested"])
def test_forward_references_are_checked(name):
    assert getattr(Early(**{name: 2}), name) == 2
    with pytest.raises(InputError, match=f"^{name}: must be a whole number"):
        Early(**{name: "2"})


@pytest.mark.parametrize("annotation", ["Undefined", Never])
def test_an_annotation_that_cannot_be_checked_is_refused(annotation):
    with pytest.raises(InputError, match=r"^value: has .* annotation"):
        create_class(annotation)(value=1)


@pytest.mark.parametrize("annotation", [float, jax.Array])
def test_limits_apply_to_every_element_of_an_array(annotation):
    cls = create_class(annotation, low=0)
    assert cls(value=np.ones(2)).value.tolist() == [1, 1]
    with pytest.raises(InputError, match="at least 0"):
        cls(value=np.array([1.0, -1.0]))
