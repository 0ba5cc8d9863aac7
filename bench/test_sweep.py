"""Cases drawn from a seed, to find slow corners: --seed, --cases and --max-rows."""

import math
import random
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from . import data, groupby, values
from .folds import FOLDS
from .frame import Frame
from .test_hostile import long_strings, midnights

pytestmark = pytest.mark.extended

ORDERS = {
    "uniform": data.uniform,
    "zipf": data.zipf,
    "sorted": data.ascending,
    "clustered": data.clustered,
    "drifting": data.drifting,
    "distinct": lambda n_rows, _, seed: np.random.default_rng(seed).permutation(n_rows),
}


def text(vocabulary, form="arrow"):
    return lambda i: [data.spell(vocabulary(int(i.max()) + 1), i, form)]


# Each turns group numbers into key columns.
KEY_TYPES = {
    "int64": lambda i: [data.scramble(i)],
    "uint64": lambda i: [data.scramble(i).view(np.uint64)],
    "int32": lambda i: [data.scramble(i).astype(np.int32)],
    "int16": lambda i: [i.astype(np.int16)],
    "bool": lambda i: [i % 2 == 1],
    "dense": lambda i: [i],
    "float64": lambda i: [data.scramble(i) / 3],
    "time": lambda i: [(1_700_000_000_000_000 + i * 1_000_003).view("M8[us]")],
    "short": text(data.short_strings),
    "urls": text(data.urls),
    "bytes": lambda i: [text(data.short_strings)(i)[0].cast(pa.binary())],
    "category": text(data.short_strings, "category"),
    "two": lambda i: [data.scramble(i // 30), (i % 30).astype(np.int32)],
    "three": lambda i: [*text(data.short_strings)(i // 100), i % 10, data.scramble(i // 10 % 10)],
    "shifted": lambda i: [i << 36],
    "offset": lambda i: [1e9 + i],
    "midnights": lambda i: [midnights(i)],
    "equal": lambda i: [i, i.copy()],
    "prefix": lambda i: [long_strings(i, "x" * 200)],
}
# Keys that no peer holds as they are, so that every library starts from the same column.
FOREIGN_KEY_TYPES = {
    "U": text(data.short_strings, "U"),
    "StringDType": text(data.short_strings, "StringDType"),
    "object": text(data.short_strings, "object"),
    "list": lambda i: [text(data.short_strings, "object")(i)[0].tolist()],
}
SOURCES = {
    "numpy": lambda frame: frame.columns,
    "arrow": lambda frame: {name: frame.arrow[name] for name in frame.columns},
    "polars": lambda frame: frame.polars.to_dict(),
    "pandas": lambda frame: dict(frame.pandas.items()),
}
MOST_ROWS = {"prefix": 5_000_000, "urls": 20_000_000} | dict.fromkeys(FOREIGN_KEY_TYPES, 10_000_000)


class Draw(NamedTuple):
    seed: int
    n_rows: int
    n_keys: int
    order: str
    key_type: str
    source: str
    fold: str
    missing: bool

    def __str__(self):
        shape = f"{self.n_rows}x{self.n_keys}-{self.order}-{self.key_type}-{self.source}"
        return f"{shape}-{self.fold}{'-missing' if self.missing else ''}-{self.seed}"


def draw(rng, max_rows):
    def log_uniform(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    key_type = rng.choice([*KEY_TYPES, *FOREIGN_KEY_TYPES])
    most = min(max_rows, MOST_ROWS.get(key_type, max_rows))
    n_rows = log_uniform(100_000 if most > 100_000 and rng.random() < 0.75 else 100, most)
    n_keys = log_uniform(1, n_rows)
    if rng.random() < 0.5:  # tables grow, and paths switch, at powers of two
        n_keys = max(1, round(2 ** (n_keys.bit_length() - 1) * rng.uniform(0.95, 1.05)))
    order = rng.choice(list(ORDERS))
    source, missing = rng.choice(list(SOURCES)), rng.random() < 0.3
    if key_type in FOREIGN_KEY_TYPES:
        source, missing = "numpy", False
    fold = rng.choice(list(FOLDS) if rng.random() < 0.7 else ["rows", "sum", "mean"])
    n_keys = n_rows if order == "distinct" else n_keys
    return Draw(rng.randrange(10**6), n_rows, n_keys, order, key_type, source, fold, missing)


def pytest_generate_tests(metafunc):
    options = metafunc.config.option
    rng = random.Random(options.seed)
    max_rows = max(100, int(options.max_rows * options.scale))
    metafunc.parametrize("drawn", [draw(rng, max_rows) for _ in range(options.cases)], ids=str)


def peers_for(key_type):
    if key_type in FOREIGN_KEY_TYPES:
        return groupby.converting_peers
    if key_type == "shifted":  # PyArrow takes quadratic time: ten minutes for 4 million keys
        return partial(groupby.peers, without="pyarrow")
    return groupby.peers


def load(drawn):
    """The case's `(frame, query)`."""
    numbers = ORDERS[drawn.order](drawn.n_rows, drawn.n_keys, drawn.seed)
    keys = (KEY_TYPES | FOREIGN_KEY_TYPES)[drawn.key_type](numbers)
    columns = {f"k{i}": key for i, key in enumerate(keys)}
    query = values.query(drawn.fold, list(columns))
    _, *names = query.folds[0]
    columns |= {name: values.COLUMNS[name](drawn.n_rows) for name in names}
    if drawn.missing:
        # Two value columns miss the same rows, as libraries differ on half a pair.
        for i, (name, column) in enumerate(columns.items()):
            columns[name] = data.with_missing(column, drawn.seed + 2 + min(i, len(keys)))
    if drawn.fold in ("first", "last", "argmin", "argmax"):
        columns["i"] = np.arange(drawn.n_rows)
    return Frame(**columns), query


def test_sweep(case, drawn):
    (frame, query), is_large = load(drawn), drawn.n_rows >= 100_000
    case.group_by(
        "sweep" if is_large else "sweep, under 100k rows",
        frame,
        query,
        target=1 if is_large else None,
        peers=peers_for(drawn.key_type),
        columns=SOURCES[drawn.source](frame),
        digest=values.digest(drawn.fold, len(query.keys)),
    )
