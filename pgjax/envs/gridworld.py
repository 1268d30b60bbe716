"""Gridworlds drawn as text."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError, quoted
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.layout import COMPASS, Layout

_REWARDS = {"G": 1.0, "X": -1.0, "C": -100.0}
_EXITS = "GXH"


def read_map(text: str | Sequence[str], symbols: str) -> list[str]:
    """The rows of a map. Indentation, blank lines around it and a space between cells are fine."""
    if isinstance(text, list | tuple) and all(isinstance(row, str) for row in text):
        text = "\n".join(row.rstrip("\r\n") for row in text)
    if not isinstance(text, str):
        raise InputError(f"the map must be text or a list of rows, not {type(text).__name__}")
    lines = [line.strip() for line in text.lstrip("\ufeff").strip().splitlines()]
    if not lines:
        raise InputError("the map is empty")
    if all(line[1::2].strip() == "" and " " not in line[::2] for line in lines):
        lines = [line[::2] for line in lines]
    for number, line in enumerate(lines, 1):
        if unknown := [symbol for symbol in line if symbol not in symbols]:
            raise InputError(
                f"line {number} of the map, {quoted(line)}, has the unknown symbol {unknown[0]!r}; "
                f"use {' '.join(dict.fromkeys(symbols))}, or give it an entry in rewards"
            )
        if len(line) != len(lines[0]):
            raise InputError(
                f"line {number} of the map, {quoted(line)}, has {len(line)} cells, "
                f"but line 1 has {len(lines[0])}"
            )
    return lines


def _is_symbol(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isprintable() and value != " "


def _rewards(rewards: Mapping[str, float] | None) -> dict[str, float]:
    wanted = "rewards must map single symbols to numbers"
    try:
        given = dict(() if rewards is None else rewards)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}, not be {quoted(rewards)}") from error
    if wrong := [key for key in given if not _is_symbol(key)]:
        raise InputError(f"{wanted}, but has {quoted(wrong[0])}")
    return {key: checks.finite(f"the reward of {key}", value) for key, value in given.items()}


def _check_symbols(present: set[str], rewards: Iterable[str], exits: Iterable[str]) -> None:
    """Refuse a reward or an exit that would have no effect, as it is most likely a typo."""
    # The usual exits need not all be there, also when others are added to them.
    chosen = set(exits) - set(_EXITS) if set(exits) >= set(_EXITS) else set(exits)
    for name, symbols in (("rewards", set(rewards)), ("exits", chosen)):
        if "#" in symbols:
            raise InputError(f"{name} has '#', but a wall is never entered; leave it out")
        for symbol in sorted(symbols - present):
            if symbol.swapcase() in present - symbols:
                raise InputError(f"{name} has {symbol!r}, but the map has {symbol.swapcase()!r}")
    # One table of rewards may serve several maps, as in a grid over them, so only exits must exist.
    if absent := chosen - present:
        raise InputError(f"exits has {min(absent)!r}, but the map has no such cell; leave it out")
    if "S" in chosen:
        raise InputError("exits has 'S', so every episode would be over before it began")


def gridworld(
    text: str | Sequence[str],
    rewards: Mapping[str, float] | None = None,
    *,
    step_reward: float = 0.0,
    slip: float = 0.0,
    exits: str = _EXITS,
    pay_on: str = "entering",
    max_steps: int = 1000,
    name: str = "gridworld",
) -> FiniteMDP:
    """The MDP of a map. Actions are up, right, down and left; a blocked move stays put.

    `.` and `F` are floor, `#` is a wall and `S` a start (any floor if there is none). `G` pays 1
    and `X` −1. `C` is a cliff: it pays −100 and leads back to the start. `rewards` changes or adds
    symbols, and the others pay `step_reward`. The symbols in `exits` end the episode. A move veers
    sideways with probability `slip`, half of it to each side.

    A cell pays on `"entering"` it, or on `"leaving"` it as in Russell and Norvig; an exit then
    takes one more step, into an extra last state, so that its value is its reward.
    """
    step_reward, slip = checks.finite("step_reward", step_reward), checks.fraction("slip", slip)
    on_leaving = checks.one_of("entering", "leaving")("pay_on", pay_on) == "leaving"
    given = _rewards(rewards)
    pay = _REWARDS | given
    if not isinstance(exits, str | list | tuple) or not all(map(_is_symbol, exits)):
        raise InputError(f'exits must be symbols in a row, such as "GXH", not {quoted(exits)}')
    layout = Layout(read_map(text, "".join([".FS#H", *exits, *pay])))
    _check_symbols(set().union(*layout.rows), given, exits)
    cells = np.array(list("".join(layout.rows)))
    tables.require_table("the gridworld", len(cells), 4, 3)
    is_exit = np.isin(cells, list(exits))
    is_wall, is_cliff = cells == "#", (cells == "C") & ~is_exit
    start = cells == "S" if "S" in cells else ~(is_exit | is_wall | is_cliff)
    if not start.any():
        raise InputError("the map has no cell to start in")
    if is_cliff.any() and start.sum() > 1:
        raise InputError("a map with a cliff needs exactly one S to lead back to")

    entered = _entered(layout, is_wall)
    entered[is_exit] = np.flatnonzero(is_exit)[:, None, None]
    paid = np.arange(len(cells))[:, None, None] if on_leaving else entered
    symbols = cells[np.where(is_cliff[entered], entered, paid)]
    payoffs: np.ndarray = step_reward * ~np.isin(symbols, list(pay))
    for symbol, reward in pay.items():
        payoffs = payoffs + reward * (symbols == symbol)
    successors = np.where(is_cliff[entered], start.argmax(), entered)
    terminal = is_wall | is_cliff | is_exit
    if on_leaving:
        successors[is_exit] = len(cells)
        rows = np.append(np.arange(len(cells)), 0)  # a terminal state's own row is ignored
        successors, payoffs = successors[rows], payoffs[rows]
        start, terminal = np.append(start, False), np.append(is_wall | is_cliff, True)
    probs = np.ones(successors.shape) * (np.array([1, 0, 0]) + slip * np.array([-1, 0.5, 0.5]))
    return FiniteMDP(
        probs,
        payoffs,
        start / start.sum(),
        terminal,
        max_steps=max_steps,
        successors=successors,
        name=name,
        layout=layout,
    )


def _entered(layout: Layout, is_wall: np.ndarray) -> np.ndarray:
    """`[cells, 4, 3]`: where each action leads if it goes straight, or veers to either side."""
    here = np.arange(len(is_wall))
    row, column = np.divmod(here[:, None], layout.shape[1])
    down, right = np.transpose(COMPASS)
    there = np.ravel_multi_index((row + down, column + right), layout.shape, mode="clip")
    there = np.where(is_wall[there], here[:, None], there)
    return there[:, np.add.outer(np.arange(4), [0, -1, 1]) % 4]
