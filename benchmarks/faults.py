"""A deliberate fault for each reproduction, as an edit to the source of one function."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

import jax

import pgjax as pg
from pgjax.exact.chains import improved
from pgjax.exact.gradients import Analysis


class Fault(NamedTuple):
    """In the source of `function`, `new` takes the place of `old`."""

    text: str
    function: Callable[..., Any]
    old: str
    new: str

    def edited(self) -> CodeType:
        """The function's code with the fault. Raises unless `old` occurs in it exactly once."""
        function = inspect.unwrap(self.function)
        code = function.__code__
        own, first = inspect.getsourcelines(function)
        source = "".join(own)
        if (count := source.count(self.old)) != 1:
            raise LookupError(f"{code.co_qualname} has {self.old!r} {count} times, not once")
        # Compiled in its place in the file, a method keeps its `super()`. None of the file is run.
        before = "".join(inspect.findsource(function)[0][: first - 1])
        module = compile(before + source.replace(self.old, self.new), code.co_filename, "exec")
        return next(x for x in _nested(module) if x.co_qualname == code.co_qualname)

    @contextlib.contextmanager
    def planted(self) -> Iterator[None]:
        """A context in which every caller, under any name or decorator, meets the fault."""
        function = inspect.unwrap(self.function)
        intact, function.__code__ = function.__code__, self.edited()
        jax.clear_caches()
        try:
            yield
        finally:
            function.__code__ = intact
            jax.clear_caches()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


PLAIN_GRADIENT = Fault(
    "The plain gradient for the natural one",
    Analysis.natural_gradient,
    "scores = self.weighted_scores()",
    "return self.gradient(self.advantages)",
)
FAULTS = {
    "access-control": Fault(
        "δ leaves out the average reward", pg.Sarsa.update, "error -= state.average_reward", "pass"
    ),
    "active-learning": Fault(
        "Untried actions get no optimism", pg.Optimistic.__call__, "self.r_plus", "q_values"
    ),
    "aliased-gridworld": Fault(
        "The return is only the next reward",
        pg.Reinforce.rows,
        "sums_ahead(reward, self.gamma,",
        "sums_ahead(reward, 0.0,",
    ),
    "baird": Fault(
        "No importance weights",
        pg.TD.update,
        "experience.importance_ratio(self, state, step)",
        "1.0",
    ),
    "bias-and-variance": Fault(
        "Traces decay by λ, not γλ", pg.experience.TimeScales._decay, "self.gamma * decay", "decay"
    ),
    "blackjack": Fault(
        "Returns leave out the later rewards",
        pg.MCControl.returns,
        "paid, self.gamma,",
        "paid, 0.0,",
    ),
    "causal-irl": Fault(
        "The learner's visits count a tenth less",
        pg.MaxEntIRL.update,
        "batch.learner",
        "0.9 * batch.learner",
    ),
    "changing-mazes": Fault(
        "Dyna-Q+ plans without its bonus",
        pg.DynaQPlus.imagine,
        "step.replace(reward=step.reward + self.kappa * jnp.sqrt(idle.astype(jnp.float32)))",
        "DynaQ.imagine(self, state, index, draws)",
    ),
    "cleanrl": Fault(
        "Targets do not bootstrap", pg.ops.td_target, "0.0, next_value)", "0.0, 0 * next_value)"
    ),
    "cliff-walking": Fault(
        "Q-learning takes the mean for the maximum", pg.QLearning.update, ".max()", ".mean()"
    ),
    "dagger": Fault(
        "Each label goes with the next observation",
        pg.DAgger.update,
        "log_prob(steps.action)",
        "log_prob(jnp.roll(steps.action, 1))",
    ),
    "dyna-maze": Fault(
        "Planning changes nothing", pg.DynaQ.update, "if self.planning_steps:", "if False:"
    ),
    "four-by-three": Fault(
        "Policy iteration never improves", improved, "best.argmax(-1)", "actions"
    ),
    "gradient-bandit": Fault(
        "The score leaves out its mean", pg.ops.softmax_score, " - probs, features", ", features"
    ),
    "kakade": PLAIN_GRADIENT,
    "mountain-car": Fault(
        "A quarter of the step size",
        pg.Sarsa.update,
        "state.visits.step_size(",
        "0.25 * state.visits.step_size(",
    ),
    "natural-actor-critic": Fault(
        "The natural actor's critic does not bootstrap",
        pg.NaturalActorCritic.errors,
        "step.terminated",
        "True",
    ),
    "nineteen-state-walk": Fault(
        "Traces are cut after every step",
        pg.TD.update,
        "done=step.done",
        "done=jnp.ones_like(step.done)",
    ),
    "npg-bound": PLAIN_GRADIENT,
    "passive-learning": Fault(
        "ADP discounts by 0.9", pg.PassiveADP.update, "backup(values,", "backup(0.9 * values,"
    ),
    "random-walk": Fault(
        "TD discounts by 0.9",
        pg.TD.update,
        "self.value(state, step.next_obs)",
        "0.9 * self.value(state, step.next_obs)",
    ),
    "rock-paper-scissors": Fault(
        "The actor descends",
        pg.TDActorCritic.errors,
        'dict.fromkeys(("actor", "critic"), target - self.value(state, step.obs))',
        '{"critic": (error := target - self.value(state, step.obs)), "actor": -error}',
    ),
    "self-play": Fault(
        "The opponent plays uniformly",
        pg.SelfPlay.collect,
        "self.mirror(env, rival)",
        "self.mirror(env, rival.replace(params=jax.tree.map(jnp.zeros_like, rival.params)))",
    ),
    "short-corridor": Fault(
        "Returns are discounted by 0.5", pg.ops.discounted_returns, "0.0, gamma)", "0.0, 0.5)"
    ),
    "softmax-escape": Fault(
        "The natural gradient for the plain one",
        pg.ExactPG.direction,
        "found.gradient(found.advantages)",
        "found.natural_gradient(0.0)",
    ),
}
