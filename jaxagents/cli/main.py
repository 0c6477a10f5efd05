"""The `jaxagents` command. JAX loads inside the commands, so that help is instant."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxagents
from jaxagents.core.checks import InputError

app = typer.Typer(
    help="Fast, exact reinforcement-learning environments and agents in JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

AgentName = Annotated[
    str,
    typer.Argument(metavar="AGENT", help="A run folder, or a built-in such as forward-jumping."),
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as env.difficulty=3.")
]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Load a module that registers your own parts."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
ConfigName = Annotated[str, typer.Argument(help="A TOML file, or a built-in such as mario-ga.")]
OnSlurm = Annotated[bool, typer.Option("--slurm", help="Queue it, as the [slurm] table says.")]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS:PORT", help="Join other hosts at the first one, or say auto."),
]
Hosts = Annotated[int | None, typer.Option(help="How many hosts there are.")]
Host = Annotated[int | None, typer.Option(help="Which host this is, from 0.")]


def _prepare(modules: list[str] | None, **cluster: Any) -> None:
    began, all_ours = time.time_ns(), not modules and "jax" not in sys.modules
    from jaxagents.core import programs
    from jaxagents.runs import startup

    startup.configure(**cluster)
    startup.import_modules(modules or ())
    if all_ours:
        programs.keep(began)


def _seed_range(text: str | None) -> range | None:
    from jaxagents.core.seeds import parse_seeds

    seeds = None if text is None else parse_seeds(text)
    if not (seeds is None or isinstance(seeds, range)):
        raise InputError(f"--seed takes the seed of one level, such as 7, not {text!r}")
    return seeds


def _show(figures: dict[str, Any], as_json: bool, text: str) -> None:
    print(json.dumps(figures) if as_json else text)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(jaxagents.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    config: ConfigName,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder; runs/CONFIG by default.")
    ] = None,
    modules: Imports = None,
    slurm: OnSlurm = False,
    coordinator: Coordinator = None,
    hosts: Hosts = None,
    host: Host = None,
) -> None:
    """Train an agent. The same command again resumes the run."""
    _prepare(modules, coordinator=coordinator, hosts=hosts, host=host)
    from jaxagents.cli import progress, reports
    from jaxagents.runs import training
    from jaxagents.runs.config import load_config

    if slurm:
        return _submit(config, overrides, out, modules, as_sweep=False)
    loaded = training.trainable(load_config(config, overrides or ()))
    out = out or training.default_folder(config, loaded)
    with progress.training(loaded.run.iterations, loaded.agent.curves) as show:
        run = training.train(loaded, out=out, on_iteration=show)
    print(reports.training(run))


@app.command()
def sweep(
    config: ConfigName,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The sweep's folder; under runs/ by default.")
    ] = None,
    modules: Imports = None,
    slurm: OnSlurm = False,
    coordinator: Coordinator = None,
    hosts: Hosts = None,
    host: Host = None,
) -> None:
    """Train every point of a config's [sweep] table, and rank them. The same command resumes."""
    _prepare(modules, coordinator=coordinator, hosts=hosts, host=host)
    from jaxagents.cli import progress, reports
    from jaxagents.runs.sweeps import points, running

    if slurm:
        return _submit(config, overrides, out, modules, as_sweep=True)
    space = points.load_space(config, overrides or ())
    folder = running.sweep_folder(config, space, out)
    with progress.sweep(running.iterations_left(space, folder)) as show:
        results = running.run_space(space, folder, show)
    print(reports.sweep(results))
    if not any(row["status"] == "finished" for row in results.results):
        raise InputError("no point of the sweep finished")


def _submit(
    config: str,
    overrides: list[str] | None,
    out: Path | None,
    modules: list[str] | None,
    as_sweep: bool,
) -> None:
    for job in jaxagents.submit(
        config, overrides or (), out=out, as_sweep=as_sweep, modules=modules or ()
    ):
        print(f"job {job.job_id} is queued, and logs to {job.paths.folder}")


@app.command()
def evaluate(
    agent: AgentName,
    overrides: Overrides = None,
    seeds: Annotated[
        str | None,
        typer.Option(
            metavar="A:B|test:N|tuning:N",
            help="B is excluded. By default the env's levels, or test:1000, a scattered sample.",
        ),
    ] = None,
    repeats: Annotated[int, typer.Option(help="Episodes per seed, for random policies.")] = 1,
    competition: Annotated[
        int | None, typer.Option(metavar="SEED", help="Play the 2009 competition's 40 levels.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write a row per episode.")] = None,
    as_json: AsJson = False,
    modules: Imports = None,
) -> None:
    """Play many episodes, and report means with 95% intervals."""
    from jaxagents.core.seeds import SeedRequest, parse_seeds

    wanted = None if seeds is None else parse_seeds(seeds)
    seed_count = wanted.size if isinstance(wanted, SeedRequest) else len(wanted or ())
    if competition is not None and (seeds is not None or repeats != 1):
        raise InputError("--competition sets its own levels: leave out --seeds and --repeats")
    _prepare(modules)
    from jaxagents.cli import progress, reports

    if competition is not None:
        figures = jaxagents.compete(agent, competition, overrides or (), csv=csv).as_dict()
        return _show(figures, as_json, reports.competition(figures))
    with progress.episodes(seed_count * repeats or None) as show:
        result = jaxagents.evaluate(
            agent, overrides or (), seeds=wanted, repeats=repeats, csv=csv, on_rows=show
        )
    _show(result.as_dict(), as_json, reports.evaluation(result.as_dict()))


@app.command()
def watch(
    agent: AgentName,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The GIF to write.")] = Path("episode.gif"),
    seeds: Annotated[
        str | None, typer.Option("--seeds", "--seed", metavar="A", help="The level to play.")
    ] = None,
    modules: Imports = None,
) -> None:
    """Write one episode as a GIF."""
    wanted = _seed_range(seeds)
    _prepare(modules)
    from jaxagents.cli import reports

    outcome = jaxagents.watch(agent, overrides or (), out=out, seed=wanted[0] if wanted else None)
    print(reports.episode(outcome, out))


@app.command()
def draw(
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The PNG to write.")] = Path("level.png"),
    seeds: Annotated[
        str | None, typer.Option("--seeds", "--seed", metavar="A", help="The level to draw.")
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="AGENT", help="Show where it goes. May be repeated."),
    ] = None,
    repeats: Annotated[int, typer.Option(help="Episodes of each agent.")] = 1,
    modules: Imports = None,
) -> None:
    """Write a whole Mario level as a PNG, with where agents went and died."""
    wanted = _seed_range(seeds)
    _prepare(modules)
    from jaxagents.cli import reports

    seed = wanted[0] if wanted else None
    drawn = jaxagents.draw(
        overrides or (), out=out, seed=seed, agents=agents or (), repeats=repeats
    )
    print(reports.drawing(drawn, out, repeats))


@app.command()
def bench(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="All by default; see list.")
    ] = None,
    as_json: AsJson = False,
    plot: Annotated[
        Path | None, typer.Option(help="Write a PNG of speed against batch size.")
    ] = None,
) -> None:
    """Run the benchmarks, each beside its baseline."""
    from jaxagents.cli import reports
    from jaxagents.runs import benchmarks

    report = benchmarks.run(names or (), lambda name: print(f"{name} ...", file=sys.stderr), plot)
    _show(report, as_json, reports.benchmarks(report))
    if report["failed"]:
        raise InputError(f"{', '.join(report['failed'])} failed")


@app.command()
def verify(as_json: AsJson = False) -> None:
    """Check on this machine's default device that the games, the Q table and CTW are exact."""
    _prepare(None)
    from jaxagents.bench.verify import verify_device
    from jaxagents.cli import reports

    report = verify_device(on_start=lambda name: print(f"{name} ...", file=sys.stderr))
    _show(report, as_json, reports.format_verification(report))
    if report["failed"]:
        raise InputError(f"{', '.join(report['failed'])} failed")


@app.command("list")
def list_parts(modules: Imports = None) -> None:
    """List the environments, agents, their parts, the configs and the benchmarks."""
    _prepare(modules)
    from jaxagents.cli import reports

    print(reports.catalogue())


def _run() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"error: {InputError(cause)}")  # as one line of bounded length


def main() -> None:
    try:
        _run()
    except SystemExit as ending:
        jax = sys.modules.get("jax")
        if not (ending.code and jax and jax.distributed.is_initialized()):
            raise
        # An orderly exit would wait for the other hosts, which are gone or wait for this one.
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr, flush=True)
        os._exit(ending.code if isinstance(ending.code, int) else 1)
