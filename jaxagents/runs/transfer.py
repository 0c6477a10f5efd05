"""Giving a run the input encoding of the policy that it starts from."""

from pathlib import Path

from jaxagents.agents.network_agent import NetworkAgent, get_policy_encoding
from jaxagents.runs import checkpoints
from jaxagents.runs.config import Config, load_config


def adopt_input_encoding(config: Config) -> Config:
    """With `agent.input_encoding` taken from `run.start_from`, unless the config sets it.

    The agent's own default is stored as unset, as in runs that predate the setting.
    """
    agent = config.agent
    if config.run.start_from is None or not isinstance(agent, NetworkAgent):
        return config
    encoding = agent.input_encoding or _read_input_encoding(Path(config.run.start_from))
    if encoding == agent.default_input_encoding:
        encoding = None
    if encoding == agent.input_encoding:
        return config
    return config.replace(agent=agent.replace(input_encoding=encoding))


def _read_input_encoding(source: Path) -> str | None:
    if source.is_file():
        return get_policy_encoding(checkpoints.load_policy(source))
    if (source / "config.toml").is_file():
        config = load_config(source / "config.toml")
        if isinstance(config.agent, NetworkAgent):
            return config.agent.get_recorded_encoding(config.env)
    return None
