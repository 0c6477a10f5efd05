"""Our environments behind Gymnasium's interfaces. Importing this registers them."""

# ruff: noqa: E402
from jaxagents.core.checks import optional_module

optional_module("gymnasium", "gymnasium")

import gymnasium

from jaxagents import envs
from jaxagents.core import registry
from jaxagents.interop.gymnasium.single import GymnasiumEnv
from jaxagents.interop.gymnasium.vector import GymnasiumVectorEnv

__all__ = ["GymnasiumEnv", "GymnasiumVectorEnv", "register"]


def register(id: str, name: str) -> None:
    """Give Gymnasium an id for the environment that is registered with us as `name`."""
    gymnasium.register(
        id,
        entry_point=f"{__name__}:GymnasiumEnv",
        vector_entry_point=f"{__name__}:GymnasiumVectorEnv",
        kwargs={"env": name},
    )


register("jaxagents/Mario-v0", "mario")
for _name, _cls in registry.registered("env").items():
    if _cls.__module__ == envs.small.games.__name__:
        register(f"jaxagents/{_cls.__name__}-v0", _name)
