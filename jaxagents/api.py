"""The names that `jaxagents` offers."""

# ruff: noqa: F401
from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, Spec, TimeStep
from jaxagents.core.env_checks import check_env
from jaxagents.core.registry import register
from jaxagents.core.settings import setting
from jaxagents.core.wrappers import AutoReset
from jaxagents.envs import make
from jaxagents.runs.checkpoints import save_policy
from jaxagents.runs.drawing import draw
from jaxagents.runs.folder import load
from jaxagents.runs.playing import compete, evaluate, watch
from jaxagents.runs.slurm import submit
from jaxagents.runs.startup import configure
from jaxagents.runs.stopping import StopTraining
from jaxagents.runs.sweeps.running import sweep
from jaxagents.runs.training import train
