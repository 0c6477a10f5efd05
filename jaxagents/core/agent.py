"""The contract of an agent."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
from jax import Array

from jaxagents.core import programs
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.seeds import Seeds
from jaxagents.core.settings import Settings


class Agent(Settings):
    """An immutable pytree of settings. All that it learns lives in a state, a pytree of arrays.

    A fixed player provides `act` alone. A learner adds `init` and `iterate`.
    """

    env_settings: ClassVar[Mapping[str, Any]] = {}  # what it needs of an [env] table
    spreads: ClassVar[bool] = False  # `iterate` divides its work among the local devices
    grows: ClassVar[bool] = False  # it overrides `make_room`, which may lengthen its arrays
    sees_state: ClassVar[bool] = False  # `act` gets the env's own state, as `extras["state"]`
    accelerator_threshold: ClassVar[int] = 512  # the least `training_width` that leaves the CPU

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.grows = cls.grows or cls.make_room is not Agent.make_room

    @classmethod
    def learns(cls) -> bool:
        return cls.iterate is not Agent.iterate

    @property
    def curves(self) -> tuple[str, ...]:
        """The metrics for the progress bar and the plot."""
        return ()

    @property
    def most_devices(self) -> int | None:
        """If it spreads, beyond how many local devices their waiting costs more than they add."""
        return None

    @property
    def training_width(self) -> int | None:
        """How many lanes `iterate` runs in parallel. None keeps it on JAX's default device."""
        return None

    @property
    def evaluation_width(self) -> int | None:
        """How many lanes `act` runs for one episode. None keeps it on JAX's default device."""
        # The cost of a user's policy is unknown unless the agent states a width.
        is_built_in = type(self).__module__.startswith("jaxagents.")
        return 1 if is_built_in or self.training_width is not None else None

    def check(self, env: Env) -> None:
        """Raise `InputError` if the environment does not suit this agent."""

    def completed(self, env: Env) -> Self:
        """With the sizes filled in that follow from the environment's numbers."""
        return self

    def init(self, env: Env, key: Array) -> Any:
        return ()

    def state_shapes(self, env: Env) -> Any:
        def trace() -> Any:
            return jax.eval_shape(lambda: self.init(env, jax.random.key(0)))

        return programs.remembered("state shapes", (self, env), trace)

    def iterate(self, env: Env, state: Any, key: Array) -> tuple[Any, dict[str, Any]]:
        """One training iteration: the next state, and scalar metrics.

        The metric `steps` counts live steps. It may be an array, which the host sums in 64 bits.
        An optional `faults` maps messages to flags; one that is set stops the run.
        """
        raise InputError(f"{type(self).__name__} is a fixed player and cannot be trained")

    def has_room(self, env: Env, state: Any) -> Array | bool:
        """Whether the next iteration can do without `make_room`. It is traced."""
        return type(self).make_room is Agent.make_room

    def make_room(self, env: Env, state: Any) -> Any:
        """Runs on the host before an iteration, where a table that is filling can be replaced.

        The old state must not be used afterwards.
        """
        return state

    def upgrade_checkpoint(self, env: Env, arrays: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint's arrays by path, with those added that an earlier release did not store."""
        return arrays

    def learnt(self, state: Any) -> Any:
        """The state without what only training needs, such as games in flight. `act` gets this."""
        return state

    def evaluation_seeds(self, env: Env) -> Seeds:
        """What `evaluate` plays unless told otherwise."""
        return env.evaluation_seeds

    def episode_steps(self, env: Env) -> int | None:
        """Where evaluation cuts an episode, if it does."""
        return env.episode_steps

    def search_bytes(self, env: Env) -> int:
        """The memory of one `act`, if it searches. Few of its episodes are then played at once."""
        return 0

    def memory(self, env: Env, state: Any) -> Any:
        """What `act` starts each episode with."""
        return ()

    def act(
        self, env: Env, state: Any, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        """The evaluation policy in one episode: an action and the next memory.

        `step` is the latest, with no extras. After the episode's end the result is ignored.
        """
        raise NotImplementedError

    def summary(self, memory: Any) -> dict[str, Any]:
        """Scalars about a finished evaluation episode, and `faults` as in `iterate`."""
        return {}

    def parameters(self, env: Env, state: Any) -> Any:
        """Its networks' Flax variables, stacked along a first axis, the best first."""
        raise InputError(f"{type(self).__name__} has no network to start from")

    def init_from(self, env: Env, parameters: Any, key: Array) -> Any:
        """Like `init`, but from what some agent's `parameters` gave."""
        raise InputError(f"{type(self).__name__} cannot start from a saved policy")
