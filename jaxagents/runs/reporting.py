"""Evaluating a run at chosen ages and at its end."""

import dataclasses
import importlib.metadata
import platform
from typing import Any, NamedTuple

import jax

from jaxagents import __version__
from jaxagents.core import evaluation, levels
from jaxagents.core.costs import Costs
from jaxagents.core.env import Env
from jaxagents.core.placement import place_evaluation
from jaxagents.core.seeds import Seeds, format_seeds
from jaxagents.kernels import devices
from jaxagents.runs import playing, plots
from jaxagents.runs.config import Config
from jaxagents.runs.folder import Run, RunFolder

_MOST_EPISODES = 1000


class _Plan(NamedTuple):
    """The episodes of an evaluation."""

    env: Env
    seeds: Seeds
    repeats: int
    label: str  # such as "tuning:1000"


def _plan_evaluation(config: Config, is_tuning: bool, episode_count: int | None = None) -> _Plan:
    """If `episode_count` exceeds a range of seeds, they are repeated: others may be test levels."""
    env, available = config.env, config.env.evaluation_seeds
    if is_tuning:
        default_count = levels.count_tuning_seeds(env, config.agent)
        env, available = levels.get_tuning_env(env), env.tuning_seeds
    else:
        selected = config.agent.evaluation_seeds(env)
        default_count = len(selected)
        available = available if selected == available[:default_count] else selected
    count = episode_count or min(default_count, _MOST_EPISODES)
    seeds = levels.take_seeds(env, available, count)
    is_held_out = is_tuning and (env is not config.env or available != env.evaluation_seeds)
    label = f"tuning:{len(seeds)}" if is_held_out else format_seeds(seeds)
    return _Plan(env, seeds, -(-count // len(seeds)), label)


def get_seeds_label(config: Config) -> str:
    """The seeds of the final evaluation, as `summary.json` names them."""
    return _plan_evaluation(config, bool(config.run.tuning)).label


def _player(config: Config, state: Any) -> evaluation.Player:
    return evaluation.Player(config.env, config.agent, config.agent.learnt(state), config.seed)


def _evaluate_state(config: Config, state: Any, plan: _Plan) -> evaluation.Evaluation:
    player = _player(config, state)._replace(env=plan.env)
    with place_evaluation(config.agent, config.run.device, len(plan.seeds) * plan.repeats):
        return evaluation.evaluate(player, plan.seeds, plan.repeats)


def _is_per_step(config: Config) -> bool:
    return config.agent.episode_steps(config.env) is not None


def figure_names(config: Config) -> list[str]:
    """The final evaluation's figures, found without compiling. Invalid summaries are refused."""
    keys = evaluation.check_summaries(_player(config, config.agent.state_shapes(config.env)))
    columns = sorted([*keys, "return", "steps"])
    hidden = {"won", "overflow", *config.env.labels}
    names = ["mean_reward"] * _is_per_step(config) + ["win_rate"] * ("won" in columns)
    return names + [f"mean_{name}" for name in columns if name not in hidden]


def age_columns(config: Config, state: Any = None) -> dict[str, Any]:
    """The evaluation policy's mean and its standard error; blank without a state."""
    name = "evaluation_reward" if _is_per_step(config) else "evaluation_return"
    if state is None:
        return {name: "", f"{name}_error": ""}
    plan = _plan_evaluation(config, bool(config.run.tuning), config.run.evaluate_episodes)
    result = _evaluate_state(config, state, plan)
    scale = result.means["steps"].mean if result.per_step else 1
    error = result.means["return"].standard_error
    return {
        name: result.mean_return / scale,
        f"{name}_error": "" if error is None else error / scale,
    }


def scores_training_levels(config: Config) -> bool:
    """Whether the summary also has figures on the training levels, prefixed `training_`."""
    return bool(config.run.tuning) and levels.get_level_info(config.env).trains_on_evaluation_seeds


def _evaluate_training_levels(run: Run) -> dict[str, Any]:
    if not scores_training_levels(config := run.config):
        return {}
    figures = _evaluate_state(config, run.state, _plan_evaluation(config, False)).as_dict()
    names = (name for name in figures if name.startswith(("seeds", "win_rate", "mean_")))
    return {f"training_{name}": figures[name] for name in names if not name.endswith("_interval")}


def _select_curves(run: Run) -> list[str]:
    """Reward per step is a learning curve only in a game that never ends."""
    curves = run.config.agent.curves
    if _is_per_step(run.config) or "mean_return" not in run.metrics:
        return list(curves)
    return list(dict.fromkeys("mean_return" if n == "mean_reward" else n for n in curves))


def write_report(run: Run, costs: Costs) -> None:
    plots.learning_curve(run.metrics, _select_curves(run), run.path / "curve.png")
    plan = _plan_evaluation(run.config, bool(run.config.run.tuning))
    final = _evaluate_state(run.config, run.state, plan).as_dict() | _evaluate_training_levels(run)
    del final["seeds"]
    evaluation_device = final.pop("device")
    # If the run was already finished, the current device did none of its training.
    previous_summary = RunFolder(run.path).summary_at(run.iteration) or {}
    versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "numpy")}
    RunFolder(run.path).write_summary(
        {
            "iterations": run.iteration,
            **dataclasses.asdict(costs),
            "versions": {"jaxagents": __version__, "python": platform.python_version(), **versions},
            "device": previous_summary.get("device", devices.description()),
            "evaluation_device": evaluation_device,
            "hosts": jax.process_count(),
            "evaluation_seeds": plan.label,
            "evaluation_steps": final["steps"],
            **{name: value for name, value in final.items() if not hasattr(costs, name)},
        }
    )
    if run.config.run.picture is not False and run.config.env.has_pictures():
        overrides = {"run.device": run.config.run.device}
        env = None if plan.env is run.config.env else plan.env
        playing.watch(run, overrides, out=run.path / "episode.gif", env=env, seed=plan.seeds[0])
