"""MC-AIXI-CTW (Veness, Ng, Hutter, Uther and Silver, 2011), and its two halves."""

from jaxagents.agents.aixi.agent import Aixi
from jaxagents.agents.aixi.context_tree import ContextTree, predict_sequence
from jaxagents.agents.aixi.models import TreeModel, TrueModel
from jaxagents.agents.aixi.search import Model, Plan, RhoUCT
from jaxagents.agents.aixi.suffix_tree import SuffixTree

__all__ = [
    "Aixi",
    "ContextTree",
    "Model",
    "Plan",
    "RhoUCT",
    "SuffixTree",
    "TreeModel",
    "TrueModel",
    "predict_sequence",
]
