"""docs/reference.md lists every config key with its default."""

import dataclasses
import json
import re
from pathlib import Path

from jaxagents.core import registry, settings
from jaxagents.runs.config import RunSettings

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PLACES = {
    "env": "env",
    "encoding": "env.observation",
    "reward": "env.reward",
    "agent": "agent",
    "network": "agent.network",
    "optimizer": "agent.optimizer",
    "strategy": "agent.strategy",
}


def keys_of(cls):
    def shown(value):
        return json.dumps(value).replace("null", "none").replace('"', "")

    fields = [field for field in settings._fields(cls) if field.name != "num_actions"]
    assert all(field.default is not dataclasses.MISSING for field in fields)
    return ", ".join(f"`{field.name}` {shown(field.default)}" for field in fields) or "none"


def wanted_rows():
    yield "run", "", keys_of(RunSettings)
    for kind, place in PLACES.items():
        for name, cls in sorted(registry.registered(kind).items()):
            if cls.__module__.startswith("jaxagents."):
                yield place, f"`{name}`", keys_of(cls)


def test_every_key_is_listed_with_its_default():
    rows = re.findall(
        r"^\| \[([a-z.]+)\]\(.*?\) \| (.*?) ?\| (.*) \|$", PAGE.read_text("utf-8"), re.M
    )
    assert rows == list(wanted_rows())
