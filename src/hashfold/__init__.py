"""Group-by and MapReduce without the sort: `h[k] = f(h[k], v)`.

>>> import hashfold as hf
>>> hf.fold(["Oslo", "Lima", "Oslo"], [3, 1, 4], "sum").to_dict()
{'Oslo': 7, 'Lima': 1}
"""

from typing import TYPE_CHECKING, Any

from hashfold import folds
from hashfold.arrays import factorize, fold
from hashfold.folds.objects import Fold
from hashfold.pairs import Batch
from hashfold.ragged import Ragged
from hashfold.result import Folded
from hashfold.table import Table
from hashfold.text import words

if TYPE_CHECKING:
    from hashfold.jobs import map_reduce, run

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Fold",
    "Folded",
    "Ragged",
    "Table",
    "factorize",
    "fold",
    "folds",
    "map_reduce",
    "run",
    "words",
]


def __getattr__(name: str) -> Any:
    if name not in ("run", "map_reduce"):
        raise AttributeError(f"module 'hashfold' has no attribute {name!r}")
    from hashfold import jobs  # on first use, to keep the import quick

    return getattr(jobs, name)


def __dir__() -> list[str]:
    return sorted(__all__)
