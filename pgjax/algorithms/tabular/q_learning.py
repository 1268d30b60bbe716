"""Tabular Q-learning."""

from pgjax.algorithms.control import QRule


class QLearning(QRule, name="q-learning"):
    """Q-learning on a table `state.params [S, A]` (Watkins 1989; Sutton and Barto, section 6.5).

        Q(s, a) += α (r + γ max Q(s′, ·) − Q(s, a))

    A batch's transitions are applied one after another.
    """
