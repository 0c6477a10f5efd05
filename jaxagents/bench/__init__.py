"""The device check behind `jaxagents verify`."""
