"""Model-based policy optimisation."""

import dataclasses
from typing import Annotated

import jax
import optax

import pgjax as pg
from pgjax import experience, ops
from pgjax.types import Fraction, Key, Metrics, Obs, Params, Size


def _check_model(name: str, value: object) -> object:
    if not isinstance(value, pg.DynamicsModel):
        raise pg.InputError(f"{name} must be DynamicsModel(...), not {value!r}")
    return value


class MBPOState(pg.WrappedState):
    params: Params
    """The model's. The learner's state is `inner`, and its replay holds the real steps."""
    opt_state: optax.OptState
    statistics: dict[str, ops.Moments]
    """What the model standardises by."""
    imagined: experience.Replay


class MBPO(pg.Wrapper[MBPOState], name="mbpo"):
    """Model-based policy optimisation (Janner et al. 2019).

    In each iteration an ensemble takes `model_updates` steps on −log p(s′, r, terminated | s, a)
    over real steps. The learner then plays `horizon` steps in it from `rollouts` real
    observations, and learns from batches whose steps are real with probability `real_share`.

    Only real steps move the clock, the schedules and the normalisers. The paper refits its model
    every 250 steps and keeps the best members; here all of them learn a little at every iteration.
    """

    learner: Annotated[pg.RolloutAlgorithm, pg.check_learner] = pg.SAC(
        num_updates=10, learning_starts=250, init_temperature=0.2, tau=0.02
    )
    """An algorithm with replay. Its fields are `learner.FIELD`."""
    model: Annotated[pg.DynamicsModel, _check_model] = pg.DynamicsModel()
    """The ensemble, and what is known of the task. Its fields are `model.FIELD`."""
    model_updates: Size = 2
    """The model's gradient steps in each iteration."""
    rollouts: Size = 32
    """Imagined rollouts in each iteration."""
    horizon: Size = 5
    """The steps in each. One that terminates goes on from another real observation."""
    real_share: Fraction = 0.05
    """The chance that a step of the learner's batch is real."""
    buffer_size: Size = 10_000
    """The most imagined steps that are kept. Older ones came from an older model."""

    def validate(self) -> None:
        if not hasattr(self.learner, "build_replay"):
            raise pg.InputError(
                f"learner must replay its steps, as sac, td3 and dqn do, and {self.learner.name} "
                "does not; train it in the environment that pg.fit_model gives"
            )
        if self.buffer_size < self.rollouts * self.horizon:
            raise pg.InputError(
                f"buffer_size={self.buffer_size} cannot hold rollouts × horizon = "
                f"{self.rollouts * self.horizon} steps"
            )

    @property
    def wrapped(self) -> pg.Algorithm:
        return self.learner

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        self.model.check(env.spec)

    def learned_env(self, state: MBPOState, env: pg.Env | pg.Spec, starts: Obs = None) -> pg.Env:
        """The model in the place of `env`, to train or to plan in. A `Spec` needs `starts`."""
        return pg.LearnedEnv.of(self.model, state.params, state.statistics, env, starts)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> MBPOState:
        model_key, learner_key = jax.random.split(key)
        params, statistics = self.model.init(state.spec, model_key)
        return MBPOState.extend(
            state,
            params=params,
            opt_state=self.model.build_optimizer().init(params),
            statistics=statistics,
            imagined=experience.Replay.for_steps(state.spec, self.buffer_size, self.rollouts),
            inner=self.learner.init(learner_key, env),
        )

    @pg.compiled_collect
    def collect(self, state: MBPOState, env: pg.Env) -> tuple[MBPOState, pg.Transition]:
        learner, batch = self.learner.collect(state.inner, env)
        return state.replace(inner=learner, steps=learner.steps, finished=learner.finished), batch

    def steps_per_iteration(self) -> int | None:
        return self.learner.steps_per_iteration()

    @pg.compiled_update
    def update(self, state: MBPOState, batch: pg.Transition) -> tuple[MBPOState, Metrics]:
        spec, steps, learner = state.spec, batch.flatten(), state.inner
        # The model has not seen these steps yet, so its errors on them are held-out ones.
        errors = self.model.errors(spec, state.params, state.statistics, steps)
        statistics = self.model.observe(spec, state.statistics, steps)
        state, key = state.replace(statistics=statistics, inner=None).next_key()
        fit_key, start_key, play_key = jax.random.split(key, 3)

        def draw(key: Key, count: int) -> pg.Transition:
            return learner.replay.replace(priorities=None).sample(key, count).rows

        def fit(state: MBPOState, key: Key) -> tuple[MBPOState, Metrics]:
            rate = ops.value_at(self.model.learning_rate, state.steps_learned)
            params, opt_state, loss = self.model.gradient_step(
                spec, state.params, state.opt_state, statistics, draw, key, rate
            )
            return state.replace(params=params, opt_state=opt_state), {"model_loss": loss}

        def fit_and_imagine(state: MBPOState) -> tuple[MBPOState, Metrics]:
            keys = jax.random.split(fit_key, self.model_updates)
            state, metrics = ops.scan_steps(fit, state, keys)
            short = dataclasses.replace(spec, max_steps=self.horizon)
            model = self.learned_env(state, short, draw(start_key, self.rollouts).obs)
            # A copy of the learner plays, and its clock and its episodes are thrown away.
            _, played = experience.Rollouts(self.rollouts, self.horizon).collect(
                self.learner, learner.replace(key=play_key, running=None), model
            )
            metrics["disagreement"] = played.extras["disagreement"].mean()
            return state.replace(imagined=state.imagined.add_steps(played)), metrics

        state, metrics = ops.step_if(learner.replay.size > 0, fit_and_imagine, state)

        mixed = learner.replay.mixed_with(state.imagined, 1 - self.real_share)
        learner, learned = self.learner.update(learner.replace(replay=mixed), batch)
        learner = learner.replace(replay=learner.replay.replace(mixed=None))
        metrics |= {f"model_error/{name}": error for name, error in errors.items()}
        return state.replace(inner=learner), learned | metrics
