"""The `python` blocks of the README and the manual run, as do the notebooks."""

import re
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest

import pgjax as pg
from pgjax.algorithms import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "python")], ids=lambda x: x.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))
    monkeypatch.setitem(sys.modules, "page", types.ModuleType("page"))
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), vars(sys.modules["page"]))
    plt.close("all")


def test_the_experiment_file_in_the_manual_is_valid(tmp_path):
    (source,) = blocks(ROOT / "docs" / "sweeps.md", "toml")
    (tmp_path / "experiment.toml").write_text(source, "utf-8")
    assert len(pg.read_experiment(tmp_path / "experiment.toml")["algo"]) == 6


def test_every_algorithm_has_a_row_in_the_table():
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "algorithms.md").read_text("utf-8"), re.M)
    assert sorted(re.findall(r"`(.*?)`", "".join(cells))) == sorted(pg.algorithm_names())


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.name)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    if "pg.sweep(" in path.read_text("utf-8"):
        assert any("100%" in output.get("data", {}).get("text/html", "") for output in outputs)
