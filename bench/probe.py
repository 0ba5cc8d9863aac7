"""Measures one call's peak memory in a fresh process (Linux only) and prints it as JSON.

python -m bench.probe array LIBRARY N_ROWS N_KEYS
python -m bench.probe job WAY N_INPUTS
"""

import json
import operator
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import hashfold as hf

from . import data, mapreduce


def high_water_mark():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def tree_memory():
    """The private memory of this process and its workers, and the machine's shared memory."""
    total = psutil.virtual_memory().shared
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def peak_growth(call):
    """The call's result and growth in bytes: exact for this process, sampled for its workers."""
    samples, done = [tree_memory()], threading.Event()

    def sample():
        while not done.wait(0.005):
            samples.append(tree_memory())

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = high_water_mark()
    result = call()
    done.set()
    sampler.join()
    return result, max(high_water_mark() - before, max(samples) - samples[0])


def array(library, n_rows, n_keys):
    def prepare(n_rows):
        keys, values = data.random_keys(n_rows, n_keys), data.floats(n_rows)
        if library == "hashfold":
            return partial(hf.fold, keys, values)
        from . import frame, groupby

        return groupby.PEERS[library](
            frame.Frame(k=keys, v=values), groupby.Query.parse("sum v by k")
        )

    prepare(100)()
    result, growth = peak_growth(prepare(n_rows))
    size = result.keys.nbytes + result.values.nbytes if library == "hashfold" else None
    return {"growth": growth, "result": size}


def job(way, n_inputs):
    def call(inputs):
        if way == "sorting":
            return mapreduce.by_sorting(inputs, mapreduce.fixed_keys)
        workers = {"one-worker": 1, "two-workers": 2}[way]
        return hf.run(inputs, mapreduce.fixed_keys, operator.add, workers=workers, progress=False)

    call(range(2))  # starts the workers
    return {"growth": peak_growth(partial(call, range(n_inputs)))[1]}


if __name__ == "__main__":
    kind, name, *counts = sys.argv[1:]
    print(json.dumps({"array": array, "job": job}[kind](name, *map(int, counts))))
