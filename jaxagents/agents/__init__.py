"""Agents that suit any environment with the right spaces."""

from jaxagents.agents import aixi
from jaxagents.agents.aixi import Aixi
from jaxagents.agents.baselines import RandomAgent
from jaxagents.agents.evolution.agent import Evolution
from jaxagents.agents.evolution.evosax_strategies import CmaEs, OpenEs
from jaxagents.agents.evolution.strategy import Genetic, Strategy
from jaxagents.agents.networks import MLP, Convolution, PerAction, Pooling, Vision
from jaxagents.agents.optimizers import Adam, Muon, Optimizer, Sgd
from jaxagents.agents.ppo import PPO
from jaxagents.agents.tabular.q_lambda import QLambda
from jaxagents.agents.tabular.qnet import QNet

__all__ = [
    "MLP",
    "PPO",
    "Adam",
    "Aixi",
    "CmaEs",
    "Convolution",
    "Evolution",
    "Genetic",
    "Muon",
    "OpenEs",
    "Optimizer",
    "PerAction",
    "Pooling",
    "QLambda",
    "QNet",
    "RandomAgent",
    "Sgd",
    "Strategy",
    "Vision",
    "aixi",
]
