"""Stamps: what is stored about the user's code, to tell later whether it has been edited.

pgjax's own code is left out, as a stored agent must open in every later release.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax

from pgjax._cpu import digests
from pgjax._cpu.keys import FAST
from pgjax.core import edits, sources
from pgjax.core.env import Env, SpacesOnly
from pgjax.core.errors import InputError
from pgjax.core.spaces import zeros
from pgjax.experience.collectors import play_agent

if TYPE_CHECKING:
    from pgjax.algorithms.base import Algorithm

Stamp = dict[str, str | None]


def fingerprints(algo: Algorithm, env: Env) -> Stamp:
    """The fingerprint of the user's code in each, or None where there is none."""
    return {"algo": edits.code_of(algo), "env": edits.code_of(env)}


def behaviour(algo: Algorithm, env: Env) -> str:
    """A hash of how the algorithm learns and plays, whatever the values of the leaves."""

    def learn_and_play(algo: Algorithm, env: Env) -> Any:
        state = algo.init(jax.random.key(0, impl=FAST), env)
        if isinstance(env, SpacesOnly):
            return algo.act(state, zeros(env.spec.observation, 1), algo.initial_memory(state, 1))
        return algo.step(state, env)[0], play_agent(algo, state, env, state.key, 1).returns

    return digests.digest(jax.make_jaxpr(learn_and_play)(algo, env))


def values(tree: object) -> str:
    """A hash of the leaves."""
    content = b"".join(map(sources.array_bytes, jax.tree.leaves(tree)))
    return hashlib.sha256(content).hexdigest()[:16]


def stamp(algo: Algorithm, env: Env) -> Stamp:
    """The stamp of an algorithm and its environment; empty if they hold none of the user's code."""
    found = fingerprints(algo, env)
    if not any(found.values()):
        return {}
    with edits.current((algo, env)):
        return found | {"behaviour": behaviour(algo, env), "values": values(algo) + values(env)}


def check(stored: Mapping[str, Any], algo: Algorithm, env: Env, parts: list[str]) -> None:
    """Refuse `parts`, of "algo" and "env", if they are no longer the code that was stamped.

    A fingerprint also differs for edits that change nothing, and between versions of Python. The
    slower trace decides those cases.
    """
    if not stored:
        return
    now = fingerprints(algo, env)
    edited = [part for part in parts if now[part] != stored[part]]
    if edited and any(
        stored[key] != found for key, found in stamp(algo, env).items() if key not in now
    ):
        name = {"algo": type(algo).__name__, "env": env.name}[edited[0]]
        raise InputError(
            f"the code of {name}, or something that it reads, has changed since these results "
            f"were made; restore it or, to use the new code all the same, pass it as {edited[0]}="
        )
