"""The types of an algorithm's fields, each with its check, and names for what methods take."""

from pgjax.core.checks import (
    Count,
    Finite,
    Fraction,
    Function,
    NonNegative,
    OptionalFraction,
    OptionalFunction,
    OptionalNonNegative,
    OptionalPositive,
    OptionalSize,
    Positive,
    Size,
    finite,
    non_negative,
    one_of,
)
from pgjax.core.keys import Key
from pgjax.core.schedules import OptionalRate, Probability, Rate
from pgjax.core.spaces import Dict, Discrete, MultiDiscrete
from pgjax.core.state import Metrics
from pgjax.core.trees import Obs, Params, Scalar, Tree
from pgjax.experience.demonstrations import DemonstrationsOrPath
from pgjax.experience.exploration import Exploration
from pgjax.experience.given import GivenPolicy
from pgjax.experience.noise import NoiseProcess
from pgjax.experience.priorities import OptionalPriorities
from pgjax.experience.time_scales import ActorView, CriticView
from pgjax.networks.ensembles import CriticsChoice
from pgjax.networks.heads import Deviation
from pgjax.networks.linear import InitialWeights
from pgjax.networks.network import Memory, OptionalTorso, Torso
from pgjax.networks.value_heads import Head
from pgjax.ops.guided import SearchChoice
from pgjax.ops.losses import PolicyLoss, ValueLoss
from pgjax.ops.optimizers import OptimizerChoice
from pgjax.ops.traces import TraceKind
from pgjax.storage.experts import ExpertOrPath

DISCRETE: tuple[type, ...] = (Discrete, MultiDiscrete, Dict)
"""For `observation_spaces` and `action_spaces`: those whose members can be listed."""

__all__ = [
    "DISCRETE",
    "ActorView",
    "Count",
    "CriticView",
    "CriticsChoice",
    "DemonstrationsOrPath",
    "Deviation",
    "ExpertOrPath",
    "Exploration",
    "Finite",
    "Fraction",
    "Function",
    "GivenPolicy",
    "Head",
    "InitialWeights",
    "Key",
    "Memory",
    "Metrics",
    "NoiseProcess",
    "NonNegative",
    "Obs",
    "OptimizerChoice",
    "OptionalFraction",
    "OptionalFunction",
    "OptionalNonNegative",
    "OptionalPositive",
    "OptionalPriorities",
    "OptionalRate",
    "OptionalSize",
    "OptionalTorso",
    "Params",
    "PolicyLoss",
    "Positive",
    "Probability",
    "Rate",
    "Scalar",
    "SearchChoice",
    "Size",
    "Torso",
    "TraceKind",
    "Tree",
    "ValueLoss",
    "finite",
    "non_negative",
    "one_of",
]
