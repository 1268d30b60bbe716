"""AlphaZero and self-play on games: `python benchmarks/game_claims.py [NAME ...]`.

The claims are in each function's docstring, and the control is the untrained agent. The exit
status is 1 unless all hold. The presets were chosen on seeds from 100.
"""

import sys
import time

import jax
import numpy as np
from common import header, row

import pgjax as pg

KEY = jax.random.key(1000)
SEEDS = 8


def tic_tac_toe() -> bool:
    """On each seed, no line of play beats AlphaZero, from either side."""
    env = pg.make("pgx:tic_tac_toe", opponent="perfect")
    algo, solution = pg.preset("alphazero", env), pg.exact.minimax(env)
    results = pg.sweep("alphazero", env, seeds=SEEDS, evaluations=1, episodes=1000, progress=False)

    def worst_case(state: pg.TrainState) -> np.ndarray:
        moves = algo.plan(state, solution.boards, solution.obs, KEY).action
        return solution.worst_case(np.eye(9)[moves])

    header("Seed", "Against perfect play", "Against its best reply, first and second")
    worst = [worst_case(results.agent(seed)[1]) for seed in range(SEEDS)]
    for seed, score in enumerate(scores := results.scores()["score"]):
        row(seed, score, worst[seed])
    blank = algo.init(KEY, env)
    row("untrained", control := pg.evaluate(algo, blank, env, KEY, 1000).mean(), worst_case(blank))
    return min(scores) == np.min(worst) == 0 > control


def connect_four() -> bool:
    """Within 30 minutes it wins 90% against ten times its simulations, and its rating rises."""
    env = pg.make("pgx:connect_four")
    algo, steps = pg.preset("alphazero", env), pg.preset_steps("alphazero", env)
    begun, state, taken = time.perf_counter(), algo.init(jax.random.key(0), env), 0
    agents = {"untrained": (algo, state)}
    for mark in (steps // 64, steps // 16, steps // 4, steps):
        state, _ = pg.train(algo, env, steps=mark - taken, state=state, evaluations=0)
        agents[f"{mark:,} moves"], taken = (algo, state), mark
    minutes = (time.perf_counter() - begun) / 60
    print(f"\nTraining took {minutes:.1f} minutes.")
    header("Agent", "Its simulations", "The opponent's", "Wins", "Draws", "Losses")
    wins, last, own = [], f"{steps:,} moves", algo.simulations
    for name, count, games in ("untrained", own, 1000), (last, own, 1000), (last, 100, 200):
        rival = env.with_params(opponent=f"search:{10 * count}")
        player = algo.replace(simulations=count), agents[name][1]
        returns = np.asarray(pg.evaluate(*player, rival, KEY, games))
        row(name, count, 10 * count, *(np.sum(returns == x) for x in (1, 0, -1)))
        wins.append(np.mean(returns == 1))
    table = pg.round_robin(env, agents | {"search": f"search:{10 * own}"}, KEY, games=200).table
    print(f"\n{table.round(2)}")
    rises = (np.diff(table["elo"][:-1]) > 0).all()
    return minutes <= 30 and wins[0] < 0.9 <= wins[1] and rises


def ppo() -> bool:
    """By self-play, PPO loses under a tenth of its games of tic-tac-toe to perfect play."""
    return _beats_untrained("self-play", pg.make("pgx:tic_tac_toe", opponent="perfect"), -0.1)


def one_player() -> bool:
    """AlphaZero balances CartPole for 475 steps."""
    return _beats_untrained("alphazero", pg.make("CartPole-v1"), 475)


def _beats_untrained(name: str, env: pg.Env, bar: float) -> bool:
    algo = pg.preset(name, env)
    results = pg.sweep(name, env, seeds=SEEDS, evaluations=1, episodes=64, progress=False)
    iqm, low, high = results.summary().iloc[0][["iqm", "iqm_low", "iqm_high"]]
    control = pg.evaluate(algo, algo.init(KEY, env), env, KEY, 64).mean()
    header("Algorithm", "Environment", "IQM return", "Untrained")
    row(name, env.name, f"{iqm:.3g} ({low:.3g} to {high:.3g})", f"{control:.3g}")
    return control < bar < low


if __name__ == "__main__":
    claims = {x.__name__: x for x in (tic_tac_toe, connect_four, ppo, one_player)}
    verdicts = {name: bool(claims[name]()) for name in sys.argv[1:] or claims}
    print(f"\n{verdicts}")
    sys.exit(not all(verdicts.values()))
