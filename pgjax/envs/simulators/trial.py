"""The first trial of a simulator: its spaces, mask, time limit and `info`, and whether it repeats.

It may run in a child process, so it reports what it knows before each thing that could hang.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from pgjax.core import worker
from pgjax.core.errors import InputError, RunError
from pgjax.core.parcels import Parcel
from pgjax.envs.simulators.live import Digest, Facts, Live, built, number_or_nan
from pgjax.envs.simulators.parts import MASK, Part, flat_mask, joined_bounds, parts_of
from pgjax.envs.simulators.recipe import Recipe, layers

UNKNOWN_LIMIT = 2**30

_Context = contextlib.AbstractContextManager[None]

# The steps and the fewest episodes to try: of Gymnasium's own simulators, and of others.
_BRIEF, _THOROUGH = (32, 1), (1000, 8)
_MOST_EPISODES, _SHORT_EPISODE = 32, 16
_SEARCHED_EPISODES, _SEARCH_SECONDS = 200, 10
_LEARNING_WRAPPERS: dict[type[Any], str] = {
    wrappers.NormalizeObservation: "normalize_observations",
    wrappers.NormalizeReward: "normalize_rewards",
}
_BOOKKEEPING = ("TimeLimit.truncated", "episode_frame_number", "frame_number")


class Findings(NamedTuple):
    facts: Facts
    failure: str | None = None
    """Why the trial stopped early."""


def try_parcel(parcel: Parcel) -> Findings | None:
    """`try_out`, as a child process calls it. None if the code has not arrived whole."""
    try:
        recipe = parcel.opened()
    except Exception:  # unpickling a user's code may raise anything
        return None
    return try_out(recipe)


def try_out(recipe: Recipe) -> Findings:
    """Raise `InputError` for what no run could get past. A failure in play is only reported."""
    with contextlib.ExitStack() as stack:
        try:
            first, second = (stack.enter_context(_opened(recipe)) for _ in range(2))
        except RunError as error:
            raise InputError(str(error)) from error.__cause__
        if first.unwrapped is second.unwrapped:
            raise InputError(
                f"{recipe.name} returns the same simulator at every call; build it in the function"
            )
        facts = _declared(recipe, first)
        try:
            for facts in _found(recipe, facts, first, second):  # noqa: B020
                worker.tell(facts)
        except RunError as error:
            return Findings(facts, str(error))
        finally:
            worker.pulse[0] = 0
        return Findings(facts)


@contextlib.contextmanager
def _opened(recipe: Recipe) -> Iterator[Any]:
    env = built(recipe)
    if not isinstance(env, gymnasium.Env):
        kind = f"{type(env).__module__}.{type(env).__name__}"
        raise InputError(f"{recipe.name} gives a {kind}, which is no single gymnasium.Env")
    try:
        yield env
    finally:
        with contextlib.suppress(Exception):
            env.close()


def _declared(recipe: Recipe, env: Any) -> Facts:
    for kind, field in _LEARNING_WRAPPERS.items():
        if any(isinstance(x, kind) and x.update_running_mean for x in layers(env)):
            raise InputError(
                f"{recipe.name} has the wrapper {kind.__name__}, whose statistics each copy would "
                f"learn apart and no checkpoint would keep; drop it, and give the algorithm "
                f"{field}=True"
            )
    seen, acted = (_parts(recipe, env, role) for role in ("observation_space", "action_space"))
    if len({part.kind == "box" for part in acted}) > 1:
        raise InputError(
            f"{recipe.name}.action_space mixes discrete and continuous parts; make them all one "
            "kind with a wrapper such as TransformAction"
        )
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, wrappers.TimeLimit)]
    own, given = min(limits, default=UNKNOWN_LIMIT), recipe.options.get("max_steps")
    if given and given > own:
        raise InputError(
            f"max_steps={given:,} is past the limit of {own:,} that {recipe.name} has inside; "
            "raise that one"
        )
    kind = type(env.unwrapped)
    made = env.unwrapped.spec.id if env.unwrapped.spec else None
    facts = Facts(seen, acted, int(given or own), made=made, class_name=kind.__name__)
    own_mask = next((part.shape for part in seen if part.path == (MASK,)), ())
    return facts._replace(mask_shape=own_mask, versions=_versions(env))


def _parts(recipe: Recipe, env: Any, role: str) -> tuple[Part, ...]:
    if not isinstance(space := getattr(env, role, None), gymnasium.Space):
        raise InputError(f"{recipe.name} needs an {role} from gymnasium.spaces")
    try:
        parts = tuple(parts_of(space))
    except InputError as error:
        raise InputError(f"{recipe.name}.{role.removesuffix('space')}{error}") from None
    if not parts or not all(math.prod(part.shape) for part in parts):
        raise InputError(f"{recipe.name}.{role} is empty, or has an empty part")
    return parts


def _versions(env: Any) -> tuple[tuple[str, str], ...]:
    """Those of the installed packages that it is made of."""
    modules = {base.__module__ for layer in layers(env) for base in type(layer).__mro__}
    engines = {x.split(".")[2] for x in modules if x.startswith("gymnasium.envs.")}
    found = {}
    for name in {x.partition(".")[0] for x in modules} | (engines & {"mujoco", "box2d"}):
        with contextlib.suppress(metadata.PackageNotFoundError, ValueError):
            found[name] = metadata.version(name)
    return tuple(sorted(found.items()))


def _found(recipe: Recipe, facts: Facts, first: Any, second: Any) -> Iterator[Facts]:
    """The facts, each time that more is known."""
    yield facts
    if recipe.options.get("masks", True) and not facts.mask_shape:
        yield (facts := _with_mask(recipe, facts, first))
    if facts.max_steps == UNKNOWN_LIMIT:
        yield (facts := facts._replace(max_steps=_limit(Live(recipe, facts, first), facts)))
        if facts.max_steps == UNKNOWN_LIMIT:
            return
    one, other = Live(recipe, facts, first), Live(recipe, facts, second)
    steps, fewest = _BRIEF if recipe.is_gymnasiums else _THOROUGH
    episodes: list[tuple[int, Digest]] = []
    names = set(recipe.options.get("info", ()))
    while len(episodes) < fewest or (steps > 0 and len(episodes) < _MOST_EPISODES):
        for _ in itertools.islice(_played(one, facts, len(episodes)), max(steps, _SHORT_EPISODE)):
            names.update(k for k, x in one.info.items() if not math.isnan(number_or_nan(x)))
        episodes.append((one.time, one.digest))
        steps -= one.time
    logged = sorted(x for x in names if isinstance(x, str) and x not in _BOOKKEEPING)
    yield (facts := facts._replace(info=tuple(recipe.options.get("info", logged))))

    def repeats(others: int, around: Callable[[], _Context] = contextlib.nullcontext) -> bool:
        """In another order, with `others` steps of another copy in between, as in training."""
        for seed, (length, digest) in reversed(list(enumerate(episodes))):
            between = itertools.islice(_played(one, facts, _MOST_EPISODES + seed), others)
            for _ in itertools.islice(_played(other, facts, seed), length):
                with around():
                    next(between, None)
            if other.digest != digest:
                return False
        return True

    if repeats(_SHORT_EPISODE):
        sample = np.bitwise_xor.reduce([digest for _, digest in episodes]).tolist()
        yield facts._replace(repeats=True, sample=(0, 0) if recipe.is_gymnasiums else tuple(sample))
        return
    if repeats(0, _global_generators_kept) and not repeats(_SHORT_EPISODE, _global_generators_kept):
        raise InputError(
            f"copies of {recipe.name} change each other, as they share an object or a class "
            "attribute; build all that changes in each one's __init__ or reset"
        )
    yield facts._replace(repeats=False)


@contextlib.contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Copies that share only these get other random numbers, which does no harm."""
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def _with_mask(recipe: Recipe, facts: Facts, env: Any) -> Facts:
    if facts.acted[0].kind == "box":
        return facts
    unmasked = dataclasses.replace(recipe, options=recipe.options | {"masks": False})
    source: Any = "method" if env.has_wrapper_attr("action_masks") else "info"
    live = Live(unmasked, facts, env)
    live.reset(0)
    if (mask := live.given_mask(source)) is None:
        return facts
    _require_same_actions(recipe, env, source)
    sizes = sum((part.sizes for part in facts.acted), ())
    flags = flat_mask(mask)
    # Nested lists of the combinations' shape would also pass for each choice's options.
    is_joint = isinstance(mask, np.ndarray | list) and flags.size == math.prod(sizes)
    if is_joint and (flags.size != sum(sizes) or flags.shape == sizes):
        return facts._replace(mask=source, mask_shape=sizes)
    if flags.size != sum(sizes):
        raise InputError(
            f"{recipe.name} gives a mask of {flags.size} flags, which does not fit its "
            f"action_space {env.action_space}; correct it, or ignore it with masks=False"
        )
    return facts._replace(mask=source, mask_shape=(sum(sizes),))


def _require_same_actions(recipe: Recipe, env: Any, source: str) -> None:
    """Refuse a mask that comes from inside a wrapper that renames the actions."""
    for layer in layers(env):
        own = [x for x in type(layer).__mro__ if not x.__module__.startswith("gymnasium.")]
        giver = "action_masks" if source == "method" else "reset"
        if any(giver in vars(x) for x in (layer, *own)):
            return
        if isinstance(layer, gymnasium.ActionWrapper):
            raise InputError(
                f"{type(layer).__name__} changes the actions of {recipe.name} but not its mask; "
                "give that wrapper a method action_masks(), or ignore the mask with masks=False"
            )


def _limit(live: Live, facts: Facts) -> int:
    """The step at which it ends every episode that lasts so long, if random play shows one."""
    deadline, lengths, cuts = time.monotonic() + _SEARCH_SECONDS, [], []
    for seed in range(_SEARCHED_EPISODES):
        for _ in _played(live, facts, seed):
            if time.monotonic() > deadline or live.time > 100_000:
                return UNKNOWN_LIMIT
        lengths.append(live.time)
        cuts += [live.time] * live.truncated
        if cuts.count(max(lengths)) > 1 or lengths.count(live.time) == len(lengths) == 8:
            return max(lengths)
    return UNKNOWN_LIMIT


def _played(live: Live, facts: Facts, seed: int) -> Iterator[None]:
    """An episode of random legal actions that follow from the seed; it yields after each."""
    draw = functools.partial(_random_action, np.random.default_rng(seed), facts)
    live.reset(seed)
    while not (live.terminated or live.truncated):
        live.step(draw(live.mask))
        yield


def _random_action(rng: np.random.Generator, facts: Facts, mask: np.ndarray | None) -> np.ndarray:
    if facts.acted[0].kind == "box":
        low, high = joined_bounds(facts.acted)
        is_narrow = np.abs([low, high]).max(0) < 1e30
        drawn = rng.uniform(np.where(is_narrow, low, -1), np.where(is_narrow, high, 1))
        return np.clip(drawn, low, high).astype(np.float32)
    sizes = sum((part.sizes for part in facts.acted), ())
    if mask is None or mask.shape not in (sizes, (sum(sizes),)):
        return rng.integers(sizes, dtype=np.int32)
    if mask.shape == sizes:
        return rng.choice(np.argwhere(mask)).astype(np.int32)
    options = np.split(mask != 0, np.cumsum(sizes[:-1]))
    return np.array([rng.choice(np.flatnonzero(x | ~x.any())) for x in options], np.int32)
