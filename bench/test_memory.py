"""Peak memory and the time to import, each measured in a fresh process."""

import json
import subprocess
import sys

import pytest

from .data import COUNTS
from .mapreduce import PAIRS_AN_INPUT
from .params import each
from .report import ROOT

MB = 1e6
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
IMPORT = """
import time, numpy
start = time.perf_counter()
import hashfold
print(time.perf_counter() - start)
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def probe(*arguments):
    return python("-m", "bench.probe", *arguments)


def sum_memory(case, n_rows, n_keys, peers):
    ours = probe("array", "hashfold", n_rows, n_keys)
    details = [f"result {ours['result'] / MB:.1f} MB"]
    for peer in [] if case.options.only_ours else peers:
        details.append(f"{peer} {probe('array', peer, n_rows, n_keys)['growth'] / MB:.0f} MB")
    limit = 64 + 5 * ours["result"] / MB
    case.cost("memory", ours["growth"] / MB, " MB", limit, ", ".join(details))


@linux_only
@each("pool", ["10k", "1M", "10M"])
def test_sum(case, pool):
    peers = ["numpy-sort", "polars-streaming", "duckdb"]
    sum_memory(case, case.rows(10_000_000), COUNTS[pool], peers)


@linux_only
@pytest.mark.extended
@each("pool", ["10k", "1M"])
@each("rows", ["100k", "1M", "100M"])
def test_sum_rows(case, rows, pool):
    peers = ["numpy-sort"] if rows in COUNTS else []  # sorting 100M rows takes half a minute
    sum_memory(case, case.rows(COUNTS.get(rows, 100_000_000)), COUNTS[pool], peers)


@linux_only
@each("way", ["one-worker", "two-workers", "sorting"], brief=["one-worker", "two-workers"])
def test_job_tenfold(case, way):
    """The same keys ten times as often. A tenth and 4 MB are allowed for the allocator's noise."""
    if way == "sorting" and case.options.only_ours:
        pytest.skip("a peer")
    n_inputs = max(5, case.rows(1_000_000) // PAIRS_AN_INPUT)
    once, tenfold = (probe("job", way, n)["growth"] / MB for n in (n_inputs, 10 * n_inputs))
    limit = None if way == "sorting" else 1.1 * once + 4
    detail = f"{once:.1f} MB for a tenth of the pairs ({n_inputs * PAIRS_AN_INPUT:,})"
    case.cost("memory", tenfold, " MB", limit, detail)


def test_import(case, monkeypatch, tmp_path):
    # An installed package has its bytecode compiled, which here the first run does.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    best = min(python("-c", IMPORT) for _ in range(1 + case.options.rounds))
    case.cost("import", best * 1000, " ms", 30, "after NumPy's")
