"""Keys and set elements as the bytes that Redis stores.

A value is a letter for its type, then UTF-8 text. The separators are bytes that UTF-8 never
uses, so nothing needs escaping.
"""

from collections.abc import Callable
from numbers import Integral, Number
from types import NoneType
from typing import Any

import numpy as np

PART = b"\xff"  # Before each part of a tuple.
ELEMENT = b"\xfe"  # Between a key and an element of its set.
NEXT = b"\xfd"  # Between the texts of a step. Never stored.
MISSING = b"n"

_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "int": b"i%d".__mod__,
    "str": lambda value: b"s" + value.encode("utf-8", "surrogatepass"),
    "bytes": lambda value: b"b" + value.decode("latin-1").encode(),
}
_DECODERS: dict[bytes, Callable[[bytes], Any]] = {
    b"i": int,
    b"s": lambda text: text.decode("utf-8", "surrogatepass"),
    b"b": lambda text: text.decode().encode("latin-1"),
    MISSING: lambda text: None,
}


def encode(values: list, role: str) -> tuple[list[bytes], dict[str, str]]:
    """The texts of values that share one type, and the facts that describe that type.

    `role` is "key" or "element". Missing values fix no type, but None itself is a scalar.
    """
    if not values:
        return [], {}
    types = set(map(type, values))
    if not all(issubclass(kind, tuple) for kind in types):
        if any(issubclass(kind, tuple) for kind in types):
            raise TypeError(f"a RedisTable's {role}s must all be tuples, or none; None is no tuple")
        texts, facts = _encode_column(values, types, f"{role} type")
        return texts, facts | {f"{role} shape": "scalar"}
    widths = set(map(len, values))
    if len(widths) > 1 or widths == {0}:
        raise TypeError(f"a RedisTable's {role} tuples need one length, not {sorted(widths)}")
    columns, facts = [], {f"{role} shape": f"tuple of {widths.pop()}"}
    for i, column in enumerate(map(list, zip(*values, strict=True))):
        texts, fact = _encode_column(column, set(map(type, column)), f"{role} part {i} type")
        columns.append(texts)
        facts |= fact
    return [PART + PART.join(parts) for parts in zip(*columns, strict=True)], facts


def probe(key: Any) -> bytes | None:
    """The text of the stored key that a dict would find for `key`; None if none can exist."""
    key = tuple(map(_as_integer, key)) if isinstance(key, tuple) else _as_integer(key)
    try:
        return encode([key], "key")[0][0]
    except TypeError:
        return None


def decode(text: bytes) -> Any:
    if text.startswith(PART):
        return tuple(map(decode, text.split(PART)[1:]))
    return _DECODERS[text[:1]](text[1:])


def key_width(facts: dict[str, str]) -> int | None:
    """The length of the keys that these facts describe, if they are tuples."""
    _, is_tuple, width = facts.get("key shape", "").partition("tuple of ")
    return int(width) if is_tuple else None


def member_range(field: bytes) -> tuple[bytes, bytes]:
    """The bounds for ZRANGEBYLEX that hold exactly the members of one key."""
    return b"[" + field + ELEMENT, b"(" + field + PART  # PART is the byte after ELEMENT.


def _encode_column(values: list, types: set[type], fact: str) -> tuple[list[bytes], dict[str, str]]:
    names = {_type_name(kind) for kind in types - {NoneType}}
    if not names:
        return [MISSING] * len(values), {}
    if len(names) > 1 or not names <= _ENCODERS.keys():
        raise TypeError(
            f"a RedisTable's {fact} must be one of int, str and bytes, or a flat tuple of them, "
            f"not {' and '.join(sorted(names))}"
        )
    name = names.pop()
    encoder = _ENCODERS[name]
    return [MISSING if value is None else encoder(value) for value in values], {fact: name}


def _type_name(kind: type) -> str:
    if kind.__name__ in ("bool", "timedelta64"):  # Integral, but they would come back as ints.
        return kind.__name__
    if issubclass(kind, Integral):
        return "int"
    return next((base for base in (str, bytes) if issubclass(kind, base)), kind).__name__


def _as_integer(value: Any) -> Any:
    """In a dict, `1.0` and `True` find the key `1`."""
    if isinstance(value, Number | np.bool_) and not isinstance(value, np.timedelta64):
        try:
            return int(value.real) if value == int(value.real) else value  # type: ignore[union-attr]
        except (TypeError, ValueError, OverflowError):
            pass
    return value
