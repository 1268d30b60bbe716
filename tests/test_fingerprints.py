"""A fingerprint sees the data that code can read, wherever an object keeps it."""

import os
import subprocess
import sys
from unittest import mock

import pytest

import pgjax as pg
from pgjax.core import sources

IMPORTS = """
import array, collections, configparser, ctypes, datetime, decimal, io, logging, operator, os
import queue, random, re, threading
import numpy as np, pandas as pd
from jax.experimental import sparse
"""
HOLDERS = [
    "pd.Series([1.0, x])",
    "pd.Series([1.0], index=[x])",
    "pd.Series([1, None, x], dtype='Int64')",
    "pd.Series(pd.Categorical(['a'], ['a', str(x)]))",
    "pd.Series(pd.to_datetime([x], utc=True))",
    "pd.DataFrame({'a': ['text'] * 200 + [str(x)], 'b': 0.5})",
    "pd.DataFrame({x: [1.0]})",
    "pd.DataFrame({'a': [x]}).loc",
    "pd.MultiIndex.from_tuples([('a', x)])",
    "pd.Timestamp(2020, 1, x)",
    "array.array('d', [x])",
    "memoryview(bytes([0, 0, x]))[::2]",
    "(ctypes.c_double * 1)(x)",
    "io.BytesIO(bytes([x]))",
    "io.StringIO(str(x))",
    "datetime.date(2020, 1, x)",
    "re.compile('a' * x)",
    "operator.itemgetter(x)",
    "slice(x)",
    "iter([x])",
    "{'a': x}.values()",
    "(item for item in [x])",
    "random.Random(x).random",
    "np.random.default_rng(x)",
    "np.random.RandomState(x).normal",
    "np.ma.array([1, 2], mask=[x == 1, False])",
    "np.array([np.append(np.zeros(2000), [x, *np.zeros(9)]), print], object)",
    "sparse.BCOO.fromdense(np.array([0.0, x]))",
    "collections.ChainMap({'a': x})",
    "collections.UserList([x])",
    "collections.defaultdict(lambda: x)",
    "configparser.ConfigParser({'a': x})",
    "[1.0] * 1_200_000 + [x]",
    "[None] * 1_100_000 + [decimal.Decimal(x)]",
    "10**5000 + x",
]
MACHINERY = [
    "random.random, np.random.normal, os.environ, logging.getLogger('a'), queue.Queue()",
    "threading.Lock(), threading.Thread(), ctypes.pointer(ctypes.c_int()), ctypes.pythonapi",
]


def held(holder, x):
    scope = {"x": x, "__name__": "holders"}
    exec(IMPORTS, scope)
    return eval(holder, scope)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_change_of_data_changes_the_fingerprint(holder):
    first, again, other = (sources.fingerprint(held(holder, x)) for x in (1, 1, 2))
    assert first == again != other


def test_another_process_finds_the_same_fingerprints():
    holders = HOLDERS + MACHINERY
    script = (
        f"{IMPORTS}\nfrom pgjax.core.sources import fingerprint\nx = 1\n"
        f"for holder in {holders!r}: print(fingerprint(eval(holder)))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    here = {holder: sources.fingerprint(held(holder, 1)) for holder in holders}
    assert dict(zip(holders, found.split(), strict=True)) == here


def test_using_a_table_is_no_change_but_editing_it_is():
    table = held("pd.DataFrame({'a': [1.0, 2.0], 'b': ['u', 'v']}, index=['p', 'q'])", 1)
    before = sources.fingerprint(table)
    table.loc["q"], table["a"].sum(), table.index.is_unique, repr(table)
    assert sources.fingerprint(table) == before
    table.loc["q", "a"] = 3.0
    assert sources.fingerprint(table) != before


def test_a_reading_ends_or_is_refused(monkeypatch):
    class Node:
        def __init__(self, x):
            self.x, self.peers, self.double = x, {self}, mock.Mock()

    assert sources.fingerprint(Node(1)) != sources.fingerprint(Node(2))
    monkeypatch.setattr(sources, "_MAX_OBJECTS", 100)
    with pytest.raises(pg.InputError, match="too many"):
        sources.fingerprint([[number] for number in range(200)])


def test_a_class_is_the_same_on_any_line():
    def of(source):
        exec(source, names := {"__name__": "__main__"})
        return sources.fingerprint(names["Mine"])

    source = "class Mine:\n    size: int = 3\n"
    assert of(source) == of("# A comment.\n" + source) != of(source.replace("3", "4"))
