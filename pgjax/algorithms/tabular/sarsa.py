"""Tabular Sarsa."""

from pgjax.algorithms.control import SarsaRule
from pgjax.algorithms.registry import register
from pgjax.core.checks import Fraction, OptionalFraction


class Sarsa(SarsaRule, name="sarsa"):
    """Sarsa(λ) on a table `state.params [S, A]` (Sutton and Barto, sections 6.4, 6.6, 10.3, 12.7).

        δ = r − r̄ + γ Q(s′, a′) − Q(s, a),  z ← γλ z + α 1(s, a),  Q += δ z

    `expected` averages over a′. The average reward r̄ is zero unless `reward_learning_rate` β is
    given, and then r̄ += β δ; with `gamma=1` that is the differential form, for continuing tasks.
    """


register("expected-sarsa", Sarsa, expected=True)


class DifferentialSarsa(Sarsa, name="differential-sarsa"):
    """Sarsa for the average reward r̄ of a continuing task (Sutton and Barto, section 10.3).

    δ = r − r̄ + Q(s′, a′) − Q(s, a),  Q(s, a) += α δ,  r̄ += β δ
    """

    gamma: Fraction = 1.0
    reward_learning_rate: OptionalFraction = 0.01
