"""The words of a text, as a column."""

from __future__ import annotations

import numpy as np

from hashfold._reader import Format
from hashfold._source import Source
from hashfold._words import utf8_of, word_views
from hashfold.columns.column import Column
from hashfold.columns.python import read_objects
from hashfold.columns.read import Words
from hashfold.columns.types import BYTES, MAX_TEXT, STR
from hashfold.engine.tuning import threads_for


def words(text: str | bytes) -> Words:
    """The words of `text.split()` as a column, with no Python object for each.

    It has `len`, indexing and `tolist`, and NumPy and Arrow can read it.

    >>> import hashfold as hf
    >>> hf.fold(hf.words("to be or not to be")).to_dict()
    {'to': 2, 'be': 2, 'or': 1, 'not': 1}
    """
    if not isinstance(text, str | bytes):
        raise TypeError(f"text must be str or bytes, not {type(text).__name__}")
    is_str = isinstance(text, str)
    try:
        data = utf8_of(str(text)) if isinstance(text, str) else np.frombuffer(text, np.uint8)
    except UnicodeEncodeError:  # lone surrogates, which only Python objects can hold
        return Words(read_objects(text.split()))
    if len(data) > MAX_TEXT:
        raise ValueError(f"text may have at most {MAX_TEXT:,} bytes; pass it in parts")
    views = word_views(data, is_str, threads_for(len(data) // 8, None))
    heaps = np.array([data.ctypes.data, len(data)], np.uintp)
    source = Source(Format.VIEWS, 16)
    source.add((data, views, heaps), len(views), views.ctypes.data, 16, 0, 0, heaps.ctypes.data, 1)
    return Words(Column((STR if is_str else BYTES)._replace(python=True), source))
