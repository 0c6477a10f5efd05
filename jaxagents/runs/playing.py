"""Evaluating and watching a built-in agent or a trained run."""

import contextlib
import csv as csv_module
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxagents.core import evaluation, registry
from jaxagents.core.agent import Agent
from jaxagents.core.checks import (
    InputError,
    check_picture_name,
    check_seed,
    suggestion,
)
from jaxagents.core.env import Env
from jaxagents.core.evaluation import Evaluation, Player, Rows
from jaxagents.core.files import as_text, replacing, replacing_text
from jaxagents.core.levels import resolve_seed_request
from jaxagents.core.placement import place_evaluation, place_rendering
from jaxagents.core.seeds import SeedRequest, Seeds, check_seeds, parse_seeds
from jaxagents.envs.mario import competition
from jaxagents.runs import animation
from jaxagents.runs.config import (
    Config,
    Overrides,
    StrPath,
    get_requested_device,
    load_config,
    parse_overrides,
)
from jaxagents.runs.folder import Run, open_run, validate_output_file

AgentSource = StrPath | Run | Agent


def evaluate(
    agent: AgentSource,
    overrides: Overrides = (),
    *,
    env: Env | None = None,
    seeds: Seeds | SeedRequest | str | None = None,
    repeats: int = 1,
    csv: StrPath | None = None,
    on_rows: Callable[[Rows], None] | None = None,
) -> Evaluation:
    """Play every seed with a run, a run folder, a fixed player or the name of one.

    Without `seeds`, it plays the levels that the environment names, or else the test sample.
    `seeds` is a range, or text as for `--seeds`, such as "test:5000" or "tuning:1000".
    `csv` gets a row per episode, and `on_rows` the same rows in batches, as columns.
    """
    overrides = parse_overrides(overrides)
    (player, run), device = _open_agent(agent, overrides, env), get_requested_device(overrides)
    seeds = parse_seeds(seeds) if isinstance(seeds, str) else seeds
    if isinstance(seeds, SeedRequest):
        env, seeds = resolve_seed_request(player.env, seeds)
        player = player._replace(env=env)
    seeds = player.agent.evaluation_seeds(player.env) if seeds is None else seeds
    check_seeds(seeds, repeats)
    with (
        place_evaluation(player.agent, device, len(seeds) * repeats),
        _row_sink(player, csv, on_rows) as sink,
    ):
        result = evaluation.evaluate(player, seeds, repeats, sink)
    result.iteration = run.iteration if run else None
    return result


def compete(
    agent: AgentSource, seed: int = 0, overrides: Overrides = (), *, csv: StrPath | None = None
) -> competition.CompetitionResult:
    """The 2009 competition's score, on the 40 levels that follow from a starting seed."""
    overrides = parse_overrides(overrides)
    if fixed := [key for key in overrides if key.removeprefix("env.") in competition.RULES]:
        raise InputError(f"{fixed[0]} is fixed by the competition's rules")
    player, device = player_for(agent, overrides), get_requested_device(overrides)
    level_count = len(competition.DIFFICULTIES) * competition.LEVELS_EACH
    with place_evaluation(player.agent, device, level_count), _row_sink(player, csv, None) as sink:
        return competition.compete(player, seed, sink)


def watch(
    agent: AgentSource,
    overrides: Overrides = (),
    *,
    out: StrPath,
    env: Env | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Write a GIF of the episode that `evaluate` plays for `seed`, by default its first.

    Returns the episode's outcome.
    """
    check_picture_name(out, "gif")
    overrides = parse_overrides(overrides)
    player, device = player_for(agent, overrides, env), get_requested_device(overrides)
    seed = player.env.evaluation_seeds[0] if seed is None else seed
    check_seed("the seed", seed)
    with place_rendering(player.agent, device), replacing(Path(out)) as file:
        return {"seed": seed} | animation.write_gif(player, seed, file)


def fixed_players() -> list[str]:
    return [name for name, cls in registry.registered("agent").items() if not cls.learns()]


def player_for(agent: AgentSource, overrides: Overrides, env: Env | None = None) -> Player:
    return _open_agent(agent, overrides, env)[0]


def _open_agent(
    agent: AgentSource, overrides: Overrides, env: Env | None
) -> tuple[Player, Run | None]:
    changes = ({} if env is None else {"env": env}) | parse_overrides(overrides)
    is_built_in = isinstance(agent, str) and agent.lower() in registry.registered("agent")
    if isinstance(agent, Agent) or is_built_in:
        config = load_config({"agent": agent if isinstance(agent, Agent) else str(agent)}, changes)
        if config.agent.learns():
            raise InputError(f"{_name(config.agent)} learns: train it, then name its run folder")
        state = config.agent.init(config.env, jax.random.key(config.seed))
        return Player(config.env, config.agent, state, config.seed), None
    if not isinstance(agent, Run) and not Path(agent).is_dir():
        if not isinstance(agent, str):
            raise InputError(f"{agent} is not a run folder; a built-in agent's name must be a str")
        hint = suggestion(agent, fixed_players())
        raise InputError(f"{agent} is neither a run folder nor a built-in agent; {hint}")
    run = agent if isinstance(agent, Run) else open_run(Path(agent), {}, changes)
    if run.iteration < run.config.run.iterations:
        message = "%s is unfinished: this is its checkpoint of iteration %d of %d"
        logging.getLogger("jaxagents").warning(
            message, run.path, run.iteration, run.config.run.iterations
        )
    config = load_config(run.config, changes)
    changes.pop("run.device", None)  # it cannot change the shapes, and comparing them traces
    if changes and _policy_shapes(config) != _policy_shapes(run.config):
        raise InputError(
            f"what {run.path} has learnt does not fit with {', '.join(changes)} changed"
        )
    return Player(config.env, config.agent, config.agent.learnt(run.state), config.seed), run


def _policy_shapes(config: Config) -> Any:
    state = config.agent.state_shapes(config.env)
    return jax.tree.map(lambda leaf: leaf.shape, config.agent.learnt(state))


def _name(agent: Agent) -> str:
    return registry.name_of("agent", agent)


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "U":
        return [as_text(cell) for cell in column.tolist()]
    return (column.astype(int) if column.dtype == bool else column).astype(str).tolist()


@contextlib.contextmanager
def _row_sink(
    player: Player, path: StrPath | None, on_rows: Callable[[Rows], None] | None
) -> Iterator[Callable[[Rows], None] | None]:
    """`on_rows`, extended to write the rows to a CSV file if there is a path."""
    if path is None:
        yield on_rows
        return
    name = _name(player.agent).replace("-", "_")  # as the original engine's results spell it
    validate_output_file(Path(path))
    has_header = False
    with replacing_text(Path(path)) as file:
        writer = csv_module.writer(file, lineterminator="\n")

        def write(rows: Rows) -> None:
            nonlocal has_header
            if not has_header:
                writer.writerow(["agent", *rows])
                has_header = True
            writer.writerows((name, *row) for row in zip(*map(_cells, rows.values()), strict=True))
            if on_rows:
                on_rows(rows)

        yield write
