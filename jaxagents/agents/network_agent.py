"""What the agents with a network share: its input encoding, which travels with its weights."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxagents.agents import inputs
from jaxagents.agents.tabular.features import Features, validate_features
from jaxagents.core.agent import Agent
from jaxagents.core.env import Env, blank_observation
from jaxagents.core.settings import SettingError, setting

InputEncoding = Literal["raw", "normalized", "one-hot"]

_COLLECTION = "input_encoding"  # of Flax variables; the key of its one entry names the encoding


def get_policy_encoding(variables: Mapping[str, Any]) -> str | None:
    """The input encoding that a policy's variables record, if they record one."""
    return next(iter(variables.get(_COLLECTION, ())), None)


class NetworkAgent(Agent):
    """An agent whose policy is a network, which `run.start_from` can move to another."""

    input_encoding: InputEncoding | None = setting(None, static=True)

    default_input_encoding: ClassVar[InputEncoding]

    def get_input_encoding(self) -> InputEncoding:
        return self.input_encoding or self.default_input_encoding

    def get_recorded_encoding(self, env: Env) -> InputEncoding | None:
        """None for observations of floats alone, which every agent reads as they are."""
        return None if inputs.is_all_floats(env.observation_spec) else self.get_input_encoding()

    def check(self, env: Env) -> None:
        if self.get_input_encoding() == "one-hot":
            validate_features(env)

    def encode_input(self, env: Env, observation: Any) -> Any:
        match self.get_input_encoding():
            case "normalized":
                return inputs.encoded(env.observation_spec, observation)
            case "one-hot":
                return Features(env.observation_spec).encode_one_hot(observation)
        return observation

    def make_blank_input(self, env: Env) -> Any:
        return self.encode_input(env, blank_observation(env.observation_spec))

    def attach_encoding(self, env: Env, parameters: Any) -> Any:
        """Variables stacked along a first axis, with a collection that records their encoding."""
        if (encoding := self.get_recorded_encoding(env)) is None:
            return parameters
        marker = jnp.ones(len(jax.tree.leaves(parameters)[0]), jnp.uint8)
        return {**parameters, _COLLECTION: {encoding: marker}}

    def detach_encoding(self, parameters: Any) -> Any:
        """The inverse of `attach_encoding`. Refuses weights that were trained on other inputs."""
        if (encoding := get_policy_encoding(parameters)) not in (None, self.get_input_encoding()):
            raise SettingError(
                "agent.input_encoding",
                f"is {self.get_input_encoding()}, but the saved policy was trained with {encoding}",
            )
        return {name: values for name, values in parameters.items() if name != _COLLECTION}
