"""QNet(λ): Q(λ) on a table that a network fills, is fitted to, and outlives."""

from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxagents.agents import networks
from jaxagents.agents.network_agent import InputEncoding, NetworkAgent
from jaxagents.agents.networks import MatmulPrecision
from jaxagents.agents.optimizers import Optimizer
from jaxagents.agents.tabular import updates
from jaxagents.agents.tabular.features import Features
from jaxagents.agents.tabular.learner import TableLearner, TableState
from jaxagents.agents.tabular.updates import NO_ENTRY, Rule
from jaxagents.core import hash_table, rollout
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import setting

_POLICIES = ("table", "network", "combined")


class Approximator(NamedTuple):
    variables: Any
    optimizer: Any
    fitted: Array  # until then, new states get zeros


@register("agent", "qnet")
class QNet(TableLearner, NetworkAgent):
    """Algorithm 6 of Mullen and Southerland (2009). An iteration is one batch: play, then fit."""

    rule: Rule = setting("peng", static=True)
    alpha: float = setting(1.0, low=0, high=1)
    network: nn.Module = setting("mlp", static=True, kind="network")
    optimizer: Optimizer = setting("adam", kind="optimizer")
    value_scale: float = setting(100.0, low=1e-6)  # the network learns values divided by this
    fit: Literal["tried", "all"] = setting("tried", static=True)
    epochs: float = setting(1.0, low=0, high=10_000)
    batch_size: int = setting(512, static=True, low=1, high=2**20)
    policy: Literal["table", "network", "combined"] = setting("network", static=True)
    score_games: int = setting(16, static=True, low=0, high=2**16)
    matmul_precision: MatmulPrecision | None = setting(None, static=True)  # of training

    accelerator_threshold: ClassVar[int] = 64  # most of its time goes to the network
    default_input_encoding: ClassVar[InputEncoding] = "one-hot"

    @property
    def curves(self) -> tuple[str, ...]:
        scores = [f"{policy}_return" for policy in _POLICIES] if self.score_games else []
        return *scores, "mean_return"

    def check(self, env: Env) -> None:
        super().check(env)
        networks.shapes(self.network, env.num_actions, lambda: self.make_blank_input(env))

    def init(self, env: Env, key: Array) -> TableState:
        network_key, key = jax.random.split(key)
        network = networks.for_actions(self.network, env.num_actions)
        variables = network.init(network_key, self.make_blank_input(env))
        model = Approximator(variables, self.optimizer().init(variables), jnp.bool_(False))
        state = self.new_state(env, self.most_new_states, model, key)
        if not networks.can_mask_actions(self.network):
            return state
        values, actions = self.initial_values(env, model, state.lanes.key), state.lanes.action
        keys = jax.random.split(jax.random.fold_in(key, 2), self.lanes)
        allowed = jax.vmap(updates.choose, (0, None, 0))(values, 0.0, keys)
        is_masked = jnp.isneginf(values[jnp.arange(self.lanes), actions])
        lanes = state.lanes._replace(action=jnp.where(is_masked, allowed, actions))
        return state._replace(lanes=lanes)

    def parameters(self, env: Env, state: TableState) -> Any:
        parameters = jax.tree.map(lambda leaf: leaf[None], state.model.variables)
        return self.attach_encoding(env, parameters)

    def init_from(self, env: Env, parameters: Any, key: Array) -> TableState:
        parameters, state = self.detach_encoding(parameters), jax.jit(QNet.init)(self, env, key)
        networks.check_fit(parameters, state.model.variables)
        variables = jax.tree.map(
            lambda leaf, old: jnp.asarray(leaf[0], old.dtype), parameters, state.model.variables
        )
        return state._replace(
            model=state.model._replace(variables=variables, fitted=jnp.bool_(True))
        )

    def upgrade_checkpoint(self, env: Env, arrays: dict[str, Any]) -> dict[str, Any]:
        return self.optimizer.upgrade_checkpoint(arrays)

    def _outputs(self, env: Env, variables: Any, keys: Array) -> Array:
        """float32[..., actions], in units of `value_scale`."""
        features = Features(env.observation_spec)
        network = networks.for_actions(self.network, env.num_actions)

        def score_state(key: Array) -> Any:
            if self.get_input_encoding() == "one-hot":
                return network.apply(variables, features.one_hot(key))
            return network.apply(variables, self.encode_input(env, features.decode_key(key)))

        return jnp.vectorize(score_state, signature="(k)->(a)")(keys).astype(jnp.float32)

    def get_action_mask(self, values: Array) -> Array | None:
        return ~jnp.isneginf(values) if networks.can_mask_actions(self.network) else None

    def initial_values(self, env: Env, model: Approximator, keys: Array) -> Array:
        """A masked action has the value -inf, even before the first fit."""
        outputs = self._outputs(env, model.variables, keys)
        return jnp.where(model.fitted | jnp.isneginf(outputs), self.value_scale * outputs, 0)

    def _policies(
        self, env: Env, state: TableState, key: Array, stored: Array, known: Array
    ) -> Array:
        """float32[3, actions], in the order of `_POLICIES`."""
        network = self.initial_values(env, state.model, key)
        table = jnp.where(known | jnp.isneginf(stored), stored, 0)
        return jnp.stack([table, network, stored])

    def policy_values(
        self, env: Env, state: TableState, key: Array, stored: Array, known: Array
    ) -> Array:
        return self._policies(env, state, key, stored, known)[_POLICIES.index(self.policy)]

    def iterate(self, env: Env, state: TableState, key: Array) -> tuple[TableState, dict[str, Any]]:
        play_key, fit_key, score_key = jax.random.split(key, 3)
        # Cleared here, not after the fit, so that a saved run still has its last table.
        state = state._replace(
            table=hash_table.empty(*state.table.keys.shape),
            lanes=state.lanes._replace(trace=jnp.full_like(state.lanes.trace, NO_ENTRY)),
        )
        with networks.use_matmul_precision(self.matmul_precision):
            state, tried, metrics = self.play(env, state, play_key)
            model, metrics["fit_error"] = self._fit(env, state, tried, fit_key)
        state = state._replace(model=model)
        if self.score_games:
            scores = self._scores(env, self.learnt(state), score_key)
            faults = metrics["faults"]
            for message, flag in scores.pop("faults").items():
                faults[message] = flag | faults.get(message, False)
            metrics |= scores
        return state, metrics

    def _fit(
        self, env: Env, state: TableState, tried: Array, key: Array
    ) -> tuple[Approximator, Array]:
        """The fitted model, and the root-mean-square error over its steps, in reward units."""
        table, optimizer = state.table, self.optimizer()
        counted = jnp.full(state.values.size, self.fit == "all").at[tried].max(True)
        counted = counted.reshape(state.values.shape) & ~jnp.isneginf(state.values)

        def squared_error(variables: Any, rows: Array) -> Array:
            error = (
                self._outputs(env, variables, table.keys[rows])
                - state.values[rows] / self.value_scale
            )
            error = jnp.where(counted[rows], error, 0)  # before squaring: a masked one is NaN
            return (error**2).sum() / jnp.maximum(counted[rows].sum(dtype=jnp.int32), 1)

        def descend(number: Array, carry: tuple[Approximator, Array]) -> tuple[Approximator, Array]:
            model, total = carry
            rows = jax.random.randint(
                jax.random.fold_in(key, number), (self.batch_size,), 0, table.used
            )
            loss, gradient = jax.value_and_grad(squared_error)(model.variables, rows)
            change, memory = optimizer.update(gradient, model.optimizer, model.variables)
            return Approximator(
                optax.apply_updates(model.variables, change), memory, jnp.bool_(True)
            ), total + loss

        count = jnp.ceil(self.epochs * table.used / self.batch_size).astype(jnp.int32)
        model, total = lax.fori_loop(0, count, descend, (state.model, jnp.float32(0)))
        return model, self.value_scale * jnp.sqrt(total / jnp.maximum(count, 1))

    def _scores(self, env: Env, state: TableState, key: Array) -> dict[str, Any]:
        """Each of the three policies on the same new training episodes."""
        features, (start_key, play_key) = Features(env.observation_spec), jax.random.split(key)
        starts = jax.vmap(env.reset)(jax.random.split(start_key, self.score_games))

        def episode_at(number: Array) -> rollout.Episode:
            policy, game = jnp.divmod(number, self.score_games)
            start = jax.tree.map(lambda rows: rows[game], starts)
            return rollout.begin(
                start, policy, jax.random.fold_in(play_key, game), env.episode_steps
            )

        def act(policy: Array, step: TimeStep, key: Array) -> tuple[Array, Array]:
            state_key = features.key(step.observation)
            values = self._policies(env, state, state_key, *self._look_up(env, state, state_key))
            mask = self.get_action_mask(values[policy])
            return updates.choose(values[policy], self.evaluation_epsilon, key, mask), policy

        count = len(_POLICIES) * self.score_games
        outcomes = rollout.play(env, act, episode_at, count, jnp.int32(count))
        metrics: dict[str, Any] = {"faults": rollout.reduce_faults(outcomes)}
        for outcome, name in {"return": "return", "won": "win_rate"}.items():
            if outcome in outcomes:
                means = outcomes[outcome].reshape(len(_POLICIES), -1).mean(axis=1)
                metrics |= {f"{p}_{name}": mean for p, mean in zip(_POLICIES, means, strict=True)}
        return metrics
