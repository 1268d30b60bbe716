"""Blackjack against a dealer with an endless deck."""

import functools

import numpy as np

from pgjax.envs.finite import FiniteMDP
from pgjax.envs.registry import problem

Hand = tuple[int, bool]
"""The sum, and whether an ace counts as 11 in it."""

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_LOSS, _DRAW, _WIN = 200, 201, 202


def _with_card(hand: Hand, card: int) -> Hand:
    least, has_ace = hand[0] - 10 * hand[1] + card, hand[1] or card == 1
    return (least + 10, True) if has_ace and least <= 11 else (least, False)


@functools.cache
def _drawing_to(goal: int, hand: Hand) -> dict[Hand, float]:
    """The chance of each hand, for one who takes cards while below the goal."""
    if hand[0] >= goal:
        return {hand: 1.0}
    chances: dict[Hand, float] = {}
    for card, chance in _CARDS.items():
        for last, later in _drawing_to(goal, _with_card(hand, card)).items():
            chances[last] = chances.get(last, 0) + chance * later
    return chances


def _state(hand: Hand, shown: int) -> int:
    return _LOSS if hand[0] > 21 else 100 * hand[1] + 10 * (hand[0] - 12) + shown - 1


@problem("blackjack")
def blackjack() -> FiniteMDP:
    """Sutton and Barto's example 5.1: stick (action 0) or hit (1). A game pays −1, 0 or 1.

    The state is `100 · usable ace + 10 · (sum − 12) + dealer's card − 1`, and 200 to 202 end the
    game. The dealer sticks from 17. A natural counts as any other 21.
    """
    moves, start = np.zeros((203, 2, 203)), np.zeros(203)
    for shown, chance_shown in _CARDS.items():
        for hand, chance in _drawing_to(12, (0, False)).items():
            start[_state(hand, shown)] += chance_shown * chance
        for hand in ((total, ace) for total in range(12, 22) for ace in (False, True)):
            stick, hit = moves[_state(hand, shown)]
            for (total, _), chance in _drawing_to(17, _with_card((0, False), shown)).items():
                stick[_WIN if total > 21 else _DRAW + np.sign(hand[0] - total)] += chance
            for card, chance in _CARDS.items():
                hit[_state(_with_card(hand, card), shown)] += chance
    rewards = np.zeros_like(moves)
    rewards[..., _LOSS], rewards[..., _WIN] = -1, 1
    return FiniteMDP(moves, rewards, start, np.arange(203) >= _LOSS, max_steps=21)
