"""One call on whole columns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfold._store import MAX_GROUPS
from hashfold.columns.column import take_rows
from hashfold.columns.keys import read_keys
from hashfold.columns.order import sort_order
from hashfold.engine.batch import fold_batch, fold_sized
from hashfold.engine.numbering import number_keys
from hashfold.engine.rows import plain_plan, read_rows
from hashfold.engine.settings import Settings, check_count, check_threads, settings_for
from hashfold.engine.tuning import at_most, threads_for
from hashfold.folds.catalogue import named
from hashfold.result import Folded, make_result
from hashfold.small import fold_small

_SUM_OF_ONES = Settings(replace(named("count"), name="sum"))  # which reads no values


def fold(
    keys: Any,
    values: Any = None,
    op: Any = "sum",
    *,
    sort: bool = False,
    size: int | None = None,
    skip_nan: bool = False,
    threads: int | None = None,
) -> Folded:
    """Fold the values of each key into one, in first-seen order of the keys.

    Args:
        keys: One column, or several as a tuple, dict, data frame, 2-D or structured array.
        values: A column, a pair of columns, a dict or data frame, or one number for every row.
            With none, `"sum"` and `"count"` count rows.
        op: A fold's name, a binary ufunc, an associative function or a `Fold`; a list of those;
            or `{name: (column, fold)}`.
        sort: Order the groups by key, with NaN and then missing last.
        size: The keys are the integers below this, and row `i` of the result is key `i`.
        skip_nan: Treat NaN and NaT values as missing.
        threads: The most threads to use. By default, one for each usable CPU.

    >>> fold([7, 3, 7], [1.5, 2.0, 4.5], ["min", "mean"]).to_dict()
    {7: {'min': 1.5, 'mean': 3.0}, 3: {'min': 2.0, 'mean': 2.0}}
    """
    threads = threads if threads is None else check_threads(threads)
    counts_rows = values is None and type(op) is str and op == "sum"
    settings = _SUM_OF_ONES if counts_rows else settings_for(op, None, skip_nan)
    if size is None and not sort and (plan := plain_plan(settings, keys, values)):
        result = fold_small(plan, keys, values, threads)
        if result is not None:
            return result
    rows = read_rows(settings, keys, values, threads)
    if size is None:
        return make_result(fold_batch(settings, rows, threads), sort, threads)
    if check_count("size", size, 0) > MAX_GROUPS:
        raise ValueError(f"size must be at most {MAX_GROUPS:,}, not {size:,}")
    return make_result(fold_sized(settings, rows, threads, int(size)), False, threads)


def factorize(
    keys: Any, *, sort: bool = False, threads: int | None = None
) -> tuple[NDArray[np.int64], Any]:
    """Each row's group number, and the distinct keys, in the group order of `fold`.

    Folding by the codes, with `size=`, lets many folds share one hashing.

    >>> factorize([30, 10, 30, 20])
    (array([0, 1, 0, 2]), array([30, 10, 20]))
    """
    threads = check_threads(threads)
    form, given = read_keys(keys, at_most(threads))
    codes, distinct = number_keys(form, given, threads)
    if sort:
        order = sort_order(distinct)
        distinct, places = [column.take(order) for column in distinct], np.empty_like(order)
        places[order] = np.arange(len(order))
        codes = take_rows(places, codes, threads_for(len(codes), threads))
    return codes, form.to_numpy([column.to_numpy() for column in distinct])
