"""Comparisons for a paper: ablations, differences, bolding, figures, LaTeX and imported scores."""

import itertools
import re
import shutil
import subprocess

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from given import GivenScores, given
from markdown_it import MarkdownIt
from matplotlib.legend import Legend
from scipy import stats

import pgjax as pg
from pgjax.analysis import latex
from pgjax.cli.main import main
from pgjax.reporting.scales import random_score, scales

HOSTILE = [
    r"a_b & 50% #1 $x$ \input{x} ~^",
    "=SUM(A1)|<b>*c*</b>",
    "λ--[long]" + "W" * 60,
    "_under",
]


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    plt.close("all")


def many(methods, envs, seeds=6):
    names = [*HOSTILE, *(f"method {number}" for number in range(methods))][:methods]
    pairs = list(itertools.product(names, (f"Environment{x}-v{x}" for x in range(envs))))
    scores = np.random.default_rng(0).normal(-12000, 3000, (len(pairs), seeds))
    return given(scores, [{"algorithm": name, "env": env} for name, env in pairs])


def test_a_flag_is_ablated_and_the_rest_is_chosen_over():
    grid = {"double": [False, True], "gamma": [0.5, 0.9]}
    assert pg.Task(pg.DQN(), "CartPole-v1", 10, grid).ablated == ["double"]
    points = [{"idea": idea, "rate": rate} for idea in (0, 1) for rate in (1, 2)]
    results = given([[9, 9], [8, 8], [1, 1], [2, 2]], [{"point": x} for x in points])
    assert results.table()["e"].tolist() == ["9.00 [9.00, 9.00]"]
    ablated = results.ablate("idea").rename({"a, idea=1": "Ours", "a": "Plain"})
    assert ablated.table()["e"].str[0].to_dict() == {"Plain, idea=0": "9", "Ours": "2"}
    assert (
        ablated.tuning_budgets()[["settings", "runs", "steps"]].values.tolist() == [[2, 4, 800]] * 2
    )
    with pytest.raises(pg.InputError, match="two things"):
        ablated.rename({"Ours": "Plain, idea=0"})


def test_values_that_differ_late_are_different_methods():
    results = given([[1, 1], [2, 2]], [{"point": {"gamma": x}} for x in (0.9999999, 1.0)])
    assert list(results.ablate("gamma").table().index) == ["a, gamma=0.9999999", "a, gamma=1"]


def test_the_area_under_the_curve_can_choose():
    store = GivenScores([[4, 4], [5, 5], [9, np.nan]])
    store.log["step"], store.log["eval_return"][:, 0] = (150, 200), [4, 4, 0, 0, 9, 9]
    results = store.results()
    assert results.scores("auc")["score"].tolist() == [4, 4, 1.25, 1.25, 9, -np.inf]
    assert (results.best()["x"].item(), results.choose_by("auc").best()["x"].item()) == (1, 0)


def test_differences_are_those_of_the_t_tests():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=8) + rng.normal([[0.3], [0]], 0.2, (2, 8))
    results = given(scores, [{"algorithm": name} for name in "ab"])
    row = results.compare("a", "b").iloc[0]
    assert [row["low"], row["high"]] == pytest.approx(
        stats.ttest_rel(*scores).confidence_interval()
    )
    assert row["paired"] and row["seeds"] == 8
    scores[0, 0] = np.nan
    assert (
        given(scores, [{"algorithm": x} for x in "ab"]).compare("a", "b")["difference"][0]
        == -np.inf
    )


def test_the_seeds_needed_have_the_stated_power():
    count, rng = pg.statistics.seeds_needed(1.0, 1.5), np.random.default_rng(0)

    def power(count):
        return (
            stats.ttest_1samp(rng.normal(1, 1.5, (40_000, count)), 0, axis=1).pvalue < 0.05
        ).mean()

    assert power(count - 1) < 0.8 < power(count)
    assert (pg.statistics.seeds_needed(0, 1), pg.statistics.seeds_needed(1, 0)) == (np.inf, 2)


def test_bolding_keeps_the_best_and_drops_the_clearly_worse():
    rng, could = np.random.default_rng(0), pg.statistics.could_be_best
    kept = np.mean(
        [could(list(rng.normal([[0], [0], [0], [-5]], 1, (4, 8)))) for _ in range(200)], 0
    )
    assert kept[:3].min() > 0.92 and kept[3] < 0.02
    assert could([np.full(3, 500.0), np.full(3, 500.0), np.full(3, 499.0)]).tolist() == [1, 1, 0]
    names = [{"algorithm": name} for name in "abc"]
    results = given([[9, 8, 9], [1, 2, 1], [9, np.nan, np.nan]], names)
    assert re.findall(r"\*\*(.*?)\*\*", results.to_markdown()) == ["8.67"]
    assert re.findall(r"\*\*(.*?)\*\*", results.to_markdown("value_error")) == ["1.33"]
    assert "**" not in given([[9], [1], [5]], names).to_markdown()


def test_scores_normalise_from_random_play_to_a_reference():
    mdp = pg.make("four-by-three")
    uniform = np.full((mdp.spec.num_states, 4), 0.25)
    assert random_score(mdp) == pytest.approx(
        float(pg.exact.expected_return(mdp, uniform, 1.0, mdp.spec.max_steps)), abs=0.25
    )
    assert -1400 < random_score(pg.make("Pendulum-v1")) < -1100
    results = pg.sweep(pg.QLearning(), mdp, 5000, 4)
    expected = random_score(mdp), results.summary()["iqm"][0]
    assert scales(results, ("random", "q-learning"))["four-by-three"] == pytest.approx(expected)
    steps, scores = results.plot().axes[0].lines[0].get_data()
    assert steps[0] == 0 and scores[0] == pytest.approx(expected[0], abs=0.5)


@pytest.mark.parametrize(
    ("methods", "envs", "width"), [(4, 1, "column"), (6, 5, "page"), (30, 1, "page"), (3, 2, None)]
)
def test_legends_are_whole_and_clear_of_the_data(methods, envs, width):
    figure = many(methods, envs).plot(width=width)
    figure.draw_without_rendering()
    legends = figure.findobj(Legend)
    assert sum(len(x.get_texts()) for x in legends) == methods * (1 if width else envs)
    for legend in legends:
        box = legend.get_window_extent()
        assert not any(box.overlaps(ax.bbox) for ax in figure.axes)
        assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners())
        assert len({x.get_color() for x in legend.legend_handles}) == len(legend.get_texts())


def test_a_method_keeps_its_colour():
    results = many(8, 2)

    def colour(results, name):
        return {
            x.get_color()
            for ax in results.plot(width="page").axes
            for x in ax.lines
            if x.get_label() == name
        }

    shown = results.select(algorithm=["method 2"]).rename({"method 2": "Ours"})
    assert len(colour(shown, "Ours")) == 1 and colour(shown, "Ours") == colour(results, "method 2")


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(many(4, 1).to_markdown())
    cells = [x.children for x in tokens if x.type == "inline"][2::2]
    assert [[(x.type, x.content) for x in cell] for cell in cells] == [
        [("text", x)] for x in HOSTILE
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_tables_fit_their_column_whatever_they_hold(tmp_path):
    frame = pd.DataFrame(
        {"name": HOSTILE * 30, "text": "x=1, " * 60, **dict.fromkeys("abcdefghij", -1e-9)}
    )
    tables = [many(*size).to_latex() for size in ((4, 1), (30, 3), (5, 20))] + [
        latex.to_latex(frame, "column")
    ]
    head = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text("\n".join([head, *tables, r"\end{document}"]), "utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, capture_output=True
    )
    assert "Overfull" not in (tmp_path / "a.log").read_text("latin-1")


CLEAN = """algorithm,env,seed,step,score
SB3,e,0,1000,-1234.5
SB3,e,0,2000,7.25
SB3,e,1,1000,3
SB3,e,1,2000,4
"""


def loaded(tmp_path, content):
    (tmp_path / "scores.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return pg.load(tmp_path / "scores.csv").to_dataframe()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";")
        .replace("-1234.5", "-1.234,5")
        .replace("7.25", "7,25")
        .replace("000", ".000"),
        CLEAN.replace(",", "\t").replace("-1234.5", "−1\u202f234.5"),
        "Table 1: my scores,,,,\n,,,,\n" + CLEAN.replace("\n", ",,\n") + ",,,,,,\n\n",
        CLEAN.replace("-1234.5", '"-1,234.50"')
        .replace("2000", '"2,000"')
        .replace("1000", "1.00E+03"),
        CLEAN.replace(
            "algorithm,env,seed,step,score", "Method, Environment ,Run,Global_Step,Return"
        ),
        CLEAN.replace(",0,", ",first,").replace(",1,", ",second,").replace("SB3,", " SB3 , "),
        "\n".join(np.array(CLEAN.splitlines())[[0, 4, 2, 3, 1]]),
    ],
)
def test_a_sheet_as_spreadsheets_save_it_reads_like_a_clean_one(tmp_path, content):
    clean = loaded(tmp_path, CLEAN)
    assert clean["eval_return"].tolist() == [-1234.5, 7.25, 3, 4]
    pd.testing.assert_frame_equal(loaded(tmp_path, content), clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('algorithm,env,score\na,e,"1,234"', "1,234 in line 2 could have thousands or decimals"),
        ("algorithm;env;score\na;e;1.234", "could have thousands or decimals"),
        ("algorithm,env,score\na,e,1,5", "line 2 has more cells"),
        ("algorithm,env,score\na,e,#DIV/0!", "line 2 is no number"),
        (CLEAN.replace("7.25", ""), "line 3 has no score"),
        (CLEAN.replace("1,2000", "1,1000"), "line 5 repeats a run"),
        (CLEAN.replace("1,2000", "1,1100"), "seed 1 of SB3 on e ends at step 1,100"),
        (CLEAN.replace("SB3,e,1", "sb3,e,1"), "spell them alike"),
        (CLEAN.replace("score", "points"), "no column score"),
        (CLEAN + "SB3,e,mean,2000,5.6", "'mean' in line 6 is no number"),
        ("algorithm,env,epoch,score\na,e,1,5", "needs a column seed"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_doubtful_sheet_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(pg.InputError, match=message):
        loaded(tmp_path, content)


@pytest.mark.exhaustive
def test_a_sheet_joins_the_report_and_its_article_compiles(tmp_path):
    names = {HOSTILE[0]: pg.QLearning(), "sarsa": pg.algorithm("sarsa")}
    pg.sweep(names, "four-by-three", 500, 4, {"gamma": [0.0, 0.9]}, out=tmp_path / "runs")
    rows = "".join(
        f"{name},Four_by_three,{x}\n"
        for name in ("sarsa", HOSTILE[1])
        for x in (0.7, 0.6, "nan", 0.5)
    )
    (tmp_path / "theirs.csv").write_text("algorithm,env,score\n" + rows)
    results = pg.load(tmp_path / "runs", tmp_path / "theirs.csv")
    assert list(results.table().index) == [
        HOSTILE[0],
        "sarsa (runs)",
        "sarsa (theirs.csv)",
        HOSTILE[1],
    ]
    assert results.table()["four-by-three"].iloc[-1].startswith("0.55†")
    assert not results.compare(HOSTILE[0], HOSTILE[1])["paired"].item()
    page = pg.report(results)
    assert "<b>*c*" not in page.read_text("utf-8")
    assert "\n'=SUM(A1)" in (page.parent / "tables/scores.csv").read_text("utf-8")
    if shutil.which("pdflatex"):
        command = ["pdflatex", "-halt-on-error", "paper.tex"]
        subprocess.run(command, cwd=page.parent, check=True, capture_output=True)
        assert "Overfull" not in (page.parent / "paper.log").read_text("latin-1")


class Coin(pg.Env):
    """One step, which pays `PRIZE` for the action 1."""

    @property
    def spec(self):
        return pg.Spec(pg.Discrete(1), pg.Discrete(2), 1)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, state, action):
        return pg.Step(state, state, PRIZE * action, state, jnp.bool(True), jnp.bool(False))


PRIZE = 1.0


def test_the_random_score_of_an_edited_environment_is_refused(monkeypatch):
    results = pg.sweep(pg.QLearning(), Coin(), 50, 2, progress=False)
    assert scales(results, ("random", 1))["Coin"][0] == pytest.approx(0.5, abs=0.1)
    monkeypatch.setitem(globals(), "PRIZE", -1.0)
    with pytest.raises(pg.InputError, match=r"random score of Coin as a number.*has changed"):
        scales(results, ("random", 1))


def test_rescoring_takes_one_way_of_scoring_for_all(tmp_path):
    for name, options in ("a", {"episodes": 2}), ("b", {"greedy": True}):
        pg.sweep({name: pg.QLearning()}, Coin(), 50, 2, out=tmp_path / name, **options)
    with pytest.raises(pg.InputError, match="only some of these runs were scored greedily"):
        pg.load(tmp_path / "a", tmp_path / "b").rescore(2)


ABLATION = """
envs = ["four-by-three"]
steps = 200
seeds = 3
[algorithms.sarsa]
[algorithms.q-learning]
grid.gamma = [0.5, 0.9]
grid.learning_rate = [0.1, 0.3]
ablate = ["gamma"]
"""


@pytest.mark.exhaustive
def test_the_commands_ablate_rename_normalise_and_rescore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paper.toml").write_text(ABLATION)
    assert main(["sweep", "paper.toml", "--out", "runs"]) == 0
    methods = ["sarsa", "q-learning, gamma=0.5", "q-learning, gamma=0.9"]
    assert list(pg.load("runs").table().index) == methods

    flags = "--version 1 --ablate learning_rate --choose-by auc --name sarsa Old --baseline Old"
    assert main(["report", "runs", *flags.split(), "--bounds", "random", "1"]) == 0
    page = (tmp_path / "runs/report/index.html").read_text("utf-8")
    assert "q-learning, learning_rate=0.3" in page and "Old" in page

    assert main(["rescore", "runs", "--seeds", "2"]) == 0
    fresh = pg.load("runs/rescored")
    assert list(fresh.table().index) == methods and set(fresh.scores()["seed"]) == {
        500_000_000,
        500_000_001,
    }
