"""Proximal policy optimisation (Schulman et al., 2017), compiled end to end.

T is the steps of an iteration and L the lanes on one device.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxagents.agents import networks
from jaxagents.agents.network_agent import InputEncoding, NetworkAgent
from jaxagents.agents.networks import MatmulPrecision
from jaxagents.agents.optimizers import Optimizer
from jaxagents.agents.trajectories import allocate_columns, write_columns
from jaxagents.core import step_checks, tallies
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import SettingError, setting
from jaxagents.core.wrappers import AutoReset
from jaxagents.kernels import devices
from jaxagents.kernels.batching import any_across_batch

_TINY = 1e-8
_CPU_SAMPLES = 512  # a gradient over more leaves the cache, and costs twice as much a sample
_FEWEST_SAMPLES = 256  # of a minibatch on a device; all devices meet after each
_CHUNK_STEPS = 8
_SCALE_MEMORY = 100  # iterations over which the size of returns is averaged

Total = Callable[[Any], Any]  # sums over the devices


class Lanes(NamedTuple):
    """The games in flight; every array starts with [lanes]."""

    env: Any
    observation: Any
    total_reward: Array
    discounted: Array  # the episode's rewards so far, the latest counting most


class Learner(NamedTuple):
    variables: dict[str, Any]  # of the "actor", and of the "critic" unless it is shared
    optimizer: Any
    squared_return: Array  # its running mean; the critic works in units of its root
    iteration: Array


class PPOState(NamedTuple):
    learner: Learner
    lanes: Any  # `Lanes`, or None where only the policy is needed


class Samples(NamedTuple):
    """Every array starts with [L, T], and the observations with [L, T + 1]."""

    observation: Any
    action: Array
    log_chance: Array
    advantage: Array
    target: Array  # for the critic


def advantages(
    reward: Array, value: Array, next_value: Array, done: Array, gamma: float, trace_decay: float
) -> Array:
    """Generalised advantage estimates from [T, ...] arrays.

    `next_value` is 0 at a termination, and the last observation's value at a truncation.
    """

    def fold(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, done = step
        now = error + gamma * trace_decay * jnp.where(done, 0, later)
        return now, now

    errors = reward + gamma * next_value - value
    return lax.scan(fold, jnp.zeros_like(errors[0]), (errors, done), reverse=True, unroll=8)[1]


@register("agent", "ppo")
class PPO(NetworkAgent):
    """An iteration plays `steps` steps of `lanes` games and learns from them. See docs/ppo.md."""

    lanes: int = setting(128, static=True, low=1, high=2**20)
    steps: int = setting(64, static=True, low=1, high=2**16)
    epochs: int = setting(4, static=True, low=1, high=1024)
    minibatches: int = setting(8, static=True, low=1, high=2**16)
    network: nn.Module = setting({"name": "mlp", "hidden": 64}, static=True, kind="network")
    shared: bool = setting(False, static=True)
    optimizer: Optimizer = setting("adam", kind="optimizer")
    gamma: float = setting(0.99, low=0, high=1)
    trace_decay: float = setting(0.95, low=0, high=1)  # λ
    clip: float = setting(0.2, low=0)
    entropy_weight: float = setting(0.01, low=0)
    value_weight: float = setting(0.5, low=0)
    max_gradient_norm: float = setting(0.5, low=0)
    evaluation_temperature: float = setting(0.0, low=0)
    matmul_precision: MatmulPrecision | None = setting(None, static=True)  # of training

    default_input_encoding: ClassVar[InputEncoding] = "normalized"
    spreads: ClassVar[bool] = True
    accelerator_threshold: ClassVar[int] = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps % self.minibatches:
            raise SettingError("minibatches", f"must divide agent.steps, which is {self.steps}")

    @property
    def training_width(self) -> int:
        return self.lanes

    @property
    def curves(self) -> tuple[str, ...]:
        return ("mean_reward",)  # a game that never ends has no return

    @property
    def most_devices(self) -> int:
        return max(1, self.lanes * self.steps // self.minibatches // _FEWEST_SAMPLES)

    def _outputs(self, env: Env) -> dict[str, int]:
        if self.shared:  # the value is one more output
            return {"actor": env.num_actions + 1}
        return {"actor": env.num_actions, "critic": 1}

    def _shapes(self, env: Env, outputs: int) -> Any:
        return networks.shapes(self.network, outputs, functools.partial(self.make_blank_input, env))

    def check(self, env: Env) -> None:
        super().check(env)
        for outputs in self._outputs(env).values():
            self._shapes(env, outputs)

    def _transformation(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm), self.optimizer())

    def _read(self, env: Env, variables: Any, observation: Any) -> tuple[Array, Array]:
        """The actions' log-probabilities, and the value, of one observation."""
        given = self.encode_input(env, observation)
        outputs: list[Any] = [
            networks.for_actions(self.network, count).apply(variables[name], given)
            for name, count in self._outputs(env).items()
        ]
        return jax.nn.log_softmax(outputs[0][: env.num_actions]), outputs[-1][-1]

    def init(self, env: Env, key: Array) -> PPOState:
        env_key, *network_keys = jax.random.split(key, 3)
        variables = {
            name: networks.for_actions(self.network, count).init(key, self.make_blank_input(env))
            for (name, count), key in zip(self._outputs(env).items(), network_keys, strict=False)
        }
        games, first = jax.vmap(AutoReset(env=env).reset)(jax.random.split(env_key, self.lanes))
        zeros = jnp.zeros(self.lanes, jnp.float32)
        optimizer = self._transformation().init(variables)
        return PPOState(
            Learner(variables, optimizer, jnp.float32(0), jnp.int32(0)),
            Lanes(games, first.observation, zeros, zeros),
        )

    def parameters(self, env: Env, state: PPOState) -> Any:
        parameters = jax.tree.map(
            lambda leaf, expected: leaf[tuple(map(slice, expected.shape))][None],
            state.learner.variables["actor"],
            self._shapes(env, env.num_actions),
        )
        return self.attach_encoding(env, parameters)

    def init_from(self, env: Env, parameters: Any, key: Array) -> PPOState:
        parameters = self.detach_encoding(parameters)
        networks.check_fit(parameters, self._shapes(env, env.num_actions))
        state = jax.jit(type(self).init)(self, env, key)
        variables = state.learner.variables
        actor = jax.tree.map(
            lambda new, old: jnp.zeros_like(new).at[tuple(map(slice, old.shape[1:]))].set(old[0]),
            variables["actor"],
            parameters,
        )
        return state._replace(
            learner=state.learner._replace(variables=variables | {"actor": actor})
        )

    def upgrade_checkpoint(self, env: Env, arrays: dict[str, Any]) -> dict[str, Any]:
        return self.optimizer.upgrade_checkpoint(arrays)

    def learnt(self, state: PPOState) -> PPOState:
        return PPOState(state.learner._replace(optimizer=None), None)

    def act(
        self, env: Env, state: PPOState, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        log_chances = self._read(env, state.learner.variables, step.observation)[0]
        noise = self.evaluation_temperature * jax.random.gumbel(key, log_chances.shape)
        return jnp.argmax(log_chances + noise).astype(jnp.int32), memory

    def iterate(self, env: Env, state: PPOState, key: Array) -> tuple[PPOState, dict[str, Any]]:
        def work(shared: Any, lanes: Lanes, numbers: Array, total: Total) -> tuple[Any, Lanes]:
            agent, env, learner, key = shared
            play_key, order_key = jax.random.split(key)
            # A device may have a spare lane, which plays but does not count.
            weight = (numbers < agent.lanes).astype(jnp.float32) / (agent.lanes * agent.steps)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(play_key, numbers)
            learner, lanes, samples, sums, codes = agent._gather(
                env, learner, lanes, keys, weight, total
            )
            learner, losses = agent._learn(env, learner, samples, order_key, weight, total)
            # A spare lane's faults count as little as its rewards.
            sums, fault_counts = total(
                jax.tree.map(
                    lambda values: jnp.where(weight > 0, values, 0).sum(),
                    (sums, step_checks.decode_faults(env, codes)),
                )
            )
            metrics: dict[str, Any] = {
                "mean_reward": sums.pop("reward") / (agent.lanes * agent.steps),
                "faults": {message: count > 0 for message, count in fault_counts.items()},
            }
            return (learner, tallies.per_game(sums) | losses | metrics), lanes

        shared = (self, env, state.learner, key)
        with networks.use_matmul_precision(self.matmul_precision):
            (learner, metrics), lanes = devices.cooperate(work, shared, state.lanes)
        return PPOState(learner, lanes), metrics | {"steps": jnp.full(self.lanes, self.steps)}

    def _gather(
        self, env: Env, learner: Learner, lanes: Lanes, keys: Array, weight: Array, total: Total
    ) -> tuple[Learner, Lanes, Samples, dict[str, Array], Array]:
        """Play, and judge each action. Also returns each lane's summed results and fault code."""
        games = AutoReset(env=env)
        read = jax.vmap(functools.partial(self._read, env, learner.variables))

        def step_lanes(lanes: Lanes, totals: Any, keys: Array) -> tuple[Any, ...]:
            (sums, codes), (action_keys, env_keys) = totals, keys
            log_chances, value = read(lanes.observation)
            action = jax.vmap(jax.random.categorical)(action_keys, log_chances).astype(jnp.int32)
            playing, step = jax.vmap(games.step)(lanes.env, action, env_keys)
            total_reward = lanes.total_reward + step.reward
            discounted = self.gamma * lanes.discounted + step.reward
            kept = (jnp.where(step.done, 0, so_far) for so_far in (total_reward, discounted))
            return (
                Lanes(playing, step.observation, *kept),
                (
                    tallies.add(sums, step, total_reward),
                    step_checks.keep_first_fault(codes, step.extras["fault"]),
                ),
                (
                    step.observation,
                    (
                        action,
                        _chosen(log_chances, action),
                        value,
                        step.reward,
                        step.done,
                        discounted,
                    ),
                ),
                (step.truncated, step.extras["final_observation"]),
            )

        # A GPU waits for the host at a branch, so a chunk of steps shares the one for truncations.
        chunk_steps = 1 if devices.on_cpu() else math.gcd(self.steps, _CHUNK_STEPS)

        def record_step(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, None]:
            (lanes, totals, records, endings), (time, keys) = carry, inputs
            lanes, totals, record, ending = step_lanes(lanes, totals, keys)
            records = write_columns(records, (time + 1, time), record)
            endings = write_columns(endings, time % chunk_steps, ending)
            return (lanes, totals, records, endings), None

        def record_chunk(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, Array]:
            carry = lax.scan(record_step, carry, inputs)[0]
            truncated, last = carry[3]
            return carry, lax.cond(
                any_across_batch(truncated.any()),
                lambda: jnp.where(truncated, jax.vmap(read)(last)[1], 0).T.astype(jnp.float32),
                lambda: jnp.zeros(truncated.T.shape, jnp.float32),
            )

        keys = jax.vmap(lambda key: jax.random.split(key, (self.steps, 2)), out_axes=2)(keys)
        totals = (tallies.blank(env, lanes.env.state), jax.vmap(games.find_start_fault)(lanes.env))
        record, ending = jax.eval_shape(step_lanes, lanes, totals, keys[0])[2:]
        # A step records the observation that follows it, so the one before need not be kept.
        observations = write_columns(
            allocate_columns(record[0], self.steps + 1), 0, lanes.observation
        )
        records = (observations, allocate_columns(record[1], self.steps))
        start = (lanes, totals, records, allocate_columns(ending, chunk_steps))
        inputs: Any = [
            x.reshape(-1, chunk_steps, *x.shape[1:]) for x in (jnp.arange(self.steps), keys)
        ]
        (lanes, (sums, codes), records, _), ending_value = lax.scan(record_chunk, start, inputs)
        observations, (action, log_chance, *columns) = records
        value, reward, done, discounted = (column.T for column in columns)  # [T, L]
        ending_value = ending_value.reshape(value.shape)
        sums = sums | {"reward": reward.sum(axis=0)}
        iteration, before = learner.iteration + 1, learner.squared_return
        squared = total((weight[None] * discounted**2).sum())
        squared = before + (squared - before) / jnp.minimum(iteration, _SCALE_MEMORY)
        next_value = jnp.concatenate([value[1:], read(lanes.observation)[1][None]])
        next_value = jnp.where(done, ending_value, next_value)
        reward /= jnp.sqrt(squared) + _TINY
        advantage = advantages(reward, value, next_value, done, self.gamma, self.trace_decay)
        normalized = advantage
        if self.lanes * self.steps > 1:  # a single advantage minus its mean is 0
            centred = advantage - total((weight[None] * advantage).sum())
            normalized = centred / (jnp.sqrt(total((weight[None] * centred**2).sum())) + _TINY)
        samples = Samples(observations, action, log_chance, normalized.T, (value + advantage).T)
        learner = learner._replace(squared_return=squared, iteration=iteration)
        return learner, lanes, samples, sums, codes

    def _learn(
        self, env: Env, learner: Learner, samples: Samples, key: Array, weight: Array, total: Total
    ) -> tuple[Learner, dict[str, Array]]:
        """A minibatch is some of the steps, of all lanes: the same on any number of devices."""

        def loss(variables: Any, batch: Samples, weight: Array) -> tuple[Array, dict[str, Array]]:
            read = jax.vmap(functools.partial(self._read, env, variables))
            log_chances, value = read(batch.observation)
            log_ratio = _chosen(log_chances, batch.action) - batch.log_chance
            ratio = jnp.exp(log_ratio)
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            gain = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
            # A masked action has probability 0, and 0 * -inf would be NaN.
            finite_log_probs = jnp.where(jnp.isneginf(log_chances), 0, log_chances)
            terms = {
                "entropy": -(jnp.exp(log_chances) * finite_log_probs).sum(axis=1),
                "value_loss": 0.5 * (value - batch.target) ** 2,
                "kl": ratio - 1 - log_ratio,
            }
            cost = self.value_weight * terms["value_loss"] - self.entropy_weight * terms["entropy"]
            return (weight * (cost - gain)).sum(), {n: (weight * v).sum() for n, v in terms.items()}

        def gradients_at(variables: Any, times: Array) -> Any:
            batch = jax.tree.map(lambda rows: rows[:, times].reshape(-1, *rows.shape[2:]), samples)
            weights = jnp.repeat(weight * self.minibatches, len(times))
            return jax.grad(loss, has_aux=True)(variables, batch, weights)

        def update(learner: Learner, times: Array) -> tuple[Learner, dict[str, Array]]:
            at_once = math.gcd(len(times), max(1, _CPU_SAMPLES // len(weight)))
            parts = times.reshape(-1, at_once if devices.on_cpu() else len(times))
            gradients, terms = total(
                _sum(functools.partial(gradients_at, learner.variables), parts)
            )
            changes, optimizer = self._transformation().update(
                gradients, learner.optimizer, learner.variables
            )
            variables = optax.apply_updates(learner.variables, changes)
            return learner._replace(variables=variables, optimizer=optimizer), terms

        shuffle = jax.vmap(lambda key: jax.random.permutation(key, self.steps))
        order = shuffle(jax.random.split(key, self.epochs))
        learner, terms = lax.scan(
            update, learner, order.reshape(self.epochs * self.minibatches, -1)
        )
        return learner, jax.tree.map(jnp.mean, terms)


def _sum(function: Callable[[Array], Any], rows: Array) -> Any:
    def add(total: Any, row: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(row)), None

    return lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, rows[0])), rows)[0]


def _chosen(log_chances: Array, action: Array) -> Array:
    # Not a gather, whose gradient would be a scatter.
    is_chosen = action[:, None] == jnp.arange(log_chances.shape[1])[None]
    return jnp.where(is_chosen, log_chances, 0).sum(axis=1)
