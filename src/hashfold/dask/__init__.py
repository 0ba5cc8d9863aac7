"""Folds over Dask collections.

Each partition is folded where it lives, and the partial results merge as a tree, in input order.
With `split_out`, they are first split by key, and each bucket has its own tree.
"""

try:
    import dask.array
    import dask.dataframe
    import dask.task_spec  # noqa: F401
except ImportError as error:
    raise ImportError(
        "hashfold.dask needs Dask: install hashfold's 'dask' extra, "
        'or `pip install "dask[array,dataframe,distributed]"`'
    ) from error

from hashfold.dask.lazy import LazyFolded, fold

__all__ = ["LazyFolded", "fold"]
