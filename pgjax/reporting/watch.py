"""`watch`: one episode of an agent as a GIF."""

import functools
from pathlib import Path

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from pgjax._cpu.keys import run_key
from pgjax.algorithms.base import Algorithm
from pgjax.core import checks, edits
from pgjax.core.env import Env
from pgjax.core.keys import Key, kind_of_key
from pgjax.core.state import Running, TrainState
from pgjax.core.trees import Tree
from pgjax.envs.finite import FiniteMDP
from pgjax.experience.rollout import act_once, begin
from pgjax.reporting.frames import enlarged, painter_for

_MAX_FRAMES = 10_000
_CAPTION_HEIGHT = 24


def _hides_cell(env: Env) -> bool:
    return isinstance(env, FiniteMDP) and env.layout is not None and env.features is not None


@functools.partial(jax.jit, static_argnames=("length", "greedy"))
def _record(
    algo: Algorithm, state: TrainState, env: Env, key: Key, length: int, greedy: bool
) -> Tree:
    met = algo.meets(state, env).for_one_episode()
    state = algo.facing(state, met)

    def one_step(running: Running, keys: Key) -> Tree:
        actor = functools.partial(algo.decide, state, explore=False)
        later, step, returns = act_once(met, actor, running, keys[0], keys[1:], greedy)
        view = running.env_state.index if _hides_cell(env) else step.obs
        return later, (view, step.next_obs, step.action, scenes(later), step.done, returns)

    def scenes(running: Running) -> Tree:
        return jax.vmap(env.scene)(running.env_state)

    first, rest = jax.random.split(run_key(key, kind_of_key(state.key)))
    running = begin(met, first[None], algo.initial_memory(state, 1))
    steps = jax.lax.scan(one_step, running, jax.random.split(rest, (length, 2)))[1]
    return _row(scenes(running), 0), _row(steps, np.s_[:, 0])


def _row(tree: Tree, index: object) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def watch(
    algo: Algorithm,
    state: TrainState,
    env: Env,
    path: str | Path,
    key: Key | None = None,
    frames: int = 500,
    greedy: bool = False,
) -> float:
    """Draw one episode, or its first `frames` steps, into a GIF; return what it earned."""
    algo.check_env(env)
    paint, milliseconds = painter_for(env)
    length = min(checks.whole(1, _MAX_FRAMES)("frames", frames), env.spec.max_steps)
    key = jax.random.key(0) if key is None else key
    with edits.current((algo, env)):
        recorded = _record(algo, state, env, key, length, greedy)
    start, (views, next_obs, actions, scenes, done, returns) = jax.device_get(recorded)
    length = int(done.argmax()) + 1 if done.any() else length
    # The state after an ending is gone, so the last frame can only come from its observation.
    views = [_row(views, t) for t in range(length)]
    views += [] if _hides_cell(env) else [_row(next_obs, length - 1)]
    if start is not None:
        episode = [start, *(_row(scenes, t) for t in range(length))]
        if pictures := env.pictures(episode, actions[:length]):
            views, paint = pictures, enlarged

    def frame(index: int, view: np.ndarray) -> Image.Image:
        t = index * length // max(length, len(views) - 1)  # a game has two frames to a step
        image = ImageOps.expand(paint(view), (0, _CAPTION_HEIGHT, 0, 0), "white")
        caption = f"step {t}   return {returns[t - 1] if t else 0:.4g}"
        ImageDraw.Draw(image).text((6, 4), caption, "black", font_size=14)
        return image.quantize(64, Image.Quantize.FASTOCTREE)

    images = [frame(t, view) for t, view in enumerate(views)]
    durations = [milliseconds] * (len(images) - 1) + [1000]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)
    return float(returns[length - 1])
