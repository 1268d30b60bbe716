"""What planners need of an environment."""

from pgjax.envs.planning import check_simulator as check_simulator
from pgjax.envs.planning import model_for as model_for
from pgjax.envs.planning import root_of as root_of
from pgjax.envs.planning import tree_search as tree_search
from pgjax.envs.planning import turn_sign as turn_sign
