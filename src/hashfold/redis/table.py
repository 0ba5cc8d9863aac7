"""The table that users see: folds locally, and turns stored states back into results."""

import json
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np
import redis

from hashfold.arrays import factorize
from hashfold.columns.keys import ONE_COLUMN, KeyForm, read_keys
from hashfold.columns.nested import scalars
from hashfold.columns.order import sort_order
from hashfold.columns.python import one_thread, read_objects, tidy, unwrapped
from hashfold.engine.finish import Result, finish
from hashfold.engine.partial import Partial
from hashfold.engine.settings import Settings
from hashfold.folds.catalogue import catalogue_name
from hashfold.lookup import values_at
from hashfold.redis import sets, states, texts
from hashfold.redis.store import Facts, Store, steps
from hashfold.result import Folded
from hashfold.table import Table

# How write.lua combines each fold's states.
_ACTIONS = {"count": "add", "sum": "add", "min": "min", "max": "max", "mean": "add", "union": "add"}


class RedisTable(Mapping[Any, Any]):
    """A running table kept in Redis or Valkey under `name`, shared by any number of writers.

    `op` is count, sum, min, max, mean or union. Keys and set elements are integers, strings, bytes
    or tuples of them. Reads are not snapshots, and come sorted by key.

    >>> visits = RedisTable(redis.Redis(), "visits", "count")
    >>> visits.update(["ada", "bo", "ada"], token="monday.log")["ada"]
    2
    """

    def __init__(self, redis_client: redis.Redis | redis.RedisCluster, name: str, op: Any) -> None:
        is_client = isinstance(redis_client, redis.Redis | redis.RedisCluster)
        if not is_client or hasattr(redis_client, "execute"):  # A pipeline would only queue.
            raise TypeError(
                "redis_client must be a redis.Redis or a redis.RedisCluster, "
                f"not {type(redis_client).__module__}.{type(redis_client).__name__}"
            )
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {type(name).__name__}")
        self._settings = Settings(op)
        fold = _stored_fold(self._settings)
        if fold is None:
            raise ValueError(f"a RedisTable's op must be one of {', '.join(_ACTIONS)}, not {op!r}")
        self._name, self._fold = name, fold
        self._store = Store(redis_client, name, fold)

    def update(self, keys: Any, values: Any = None, *, token: str | None = None) -> "RedisTable":
        """Fold a batch here, merge it into the server's table, and return this table.

        A write that fails may be partly applied. A repeat of the same data with the same `token`,
        within 24 hours, applies only what is missing.
        """
        # One thread, so that a repeat on another machine rounds its floats alike.
        return self.merge(Table(self._fold, threads=1).update(keys, values), token=token)

    def merge(self, other: Table, *, token: str | None = None) -> "RedisTable":
        """Merge a local table in, and return this table. `token` is as for `update`."""
        if not isinstance(other, Table):
            raise TypeError(f"other must be a Table, not {type(other).__name__}")
        if not isinstance(token, str | None):
            raise TypeError(f"token must be a string, not {type(token).__name__}")
        if _stored_fold(other._settings) != self._fold:
            raise ValueError(
                f"other has different settings: it must be a Table({self._fold!r}) "
                "with no key and no skip_nan"
            )
        partial = other._export()
        if len(partial):
            self._write(partial, token)
        return self

    def result(self, sort: bool = True) -> Folded:
        """The whole table. It is always sorted by key, as writers have no order among them."""
        fields, values = self._read(None)
        form, keys = self._keys(fields)
        order = sort_order(keys)
        columns = {self._settings.requests[0].name: values.take(order)}
        return Folded(form, [column.take(order) for column in keys], columns, False)

    def lookup(self, keys: Any, default: Any = None) -> Any:
        """The values for a column of keys, as by `Folded.lookup`. Only those keys are fetched."""
        codes, distinct = factorize(keys)
        form, columns = read_keys(distinct, one_thread)
        facts = self._store.facts()
        python_keys = _in_stored_order(form, list(map(scalars, columns)), facts)
        if len(columns) == 1 and len(_key_form(facts).names) == 1:  # alone, or as a frame of one
            parts = [key[0] if type(key) is tuple and len(key) == 1 else key for key in python_keys]
            python_keys = list(zip(parts)) if texts.key_width(facts) else parts
        wanted = list(map(texts.probe, python_keys))
        fields, values = self._read([field for field in wanted if field is not None])
        places: dict[bytes | None, int] = {field: i for i, field in enumerate(fields)}
        rows = np.array([places.get(field, -1) for field in wanted], np.int64)
        return values_at(values, rows[codes], default)

    def __getitem__(self, key: Any) -> Any:
        fields, values = self._read(self._probe(key))
        if not fields:
            raise KeyError(key)
        return values.to_python()[0]

    def __contains__(self, key: object) -> bool:
        return bool(self._store.states(self._probe(key)))

    def __len__(self) -> int:
        return len(self._store)

    def __iter__(self) -> Iterator[Any]:
        form, keys = self._keys(list(self._store.states(None)))
        order = sort_order(keys)
        return iter(form.to_python([column.take(order) for column in keys]))

    def items(self) -> ItemsView[Any, Any]:
        """The `(key, value)` pairs, fetched now and in bulk."""
        return self.result().to_dict().items()

    def values(self) -> ValuesView[Any]:
        """The values, fetched now and in bulk."""
        return self.result().to_dict().values()

    def __repr__(self) -> str:
        return f"<RedisTable({self._name!r}, {self._fold!r})>"

    def _probe(self, key: Any) -> list[bytes]:
        """The field that `key` would have, if it can have one."""
        hash(key)  # A list is no key, as in a dict.
        self._store.facts()  # The name may have passed to a table with another fold.
        field = texts.probe(key)
        return [] if field is None else [field]

    def _keys(self, fields: list[bytes]) -> tuple[KeyForm, list[Any]]:
        form = _key_form(self._store.facts())
        columns = form.from_python(list(map(texts.decode, fields)))
        return form, [read_objects(column.to_python()) for column in columns]

    def _write(self, partial: Partial, token: str | None) -> None:
        assert partial.schema is not None
        form = partial.schema.key_form
        if partial.schema.as_dict or partial.schema.outputs[0].width is not None:
            raise TypeError("a RedisTable's values must be one column of one dimension")
        recorded = self._store.facts() if form.is_named else {}
        fields, facts = texts.encode(_in_stored_order(form, partial.keys, recorded), "key")
        if form.is_named:
            facts["key names"] = recorded.get("key names") or _stored_names(form)
        members: list[bytes] = []
        if self._fold == "union":
            members, element_facts = sets.encode(fields, *finish(partial, 1).values())
            facts |= element_facts
        encoded = states.encode(self._fold, partial)
        if self._fold == "sum":
            facts |= states.sum_facts(partial)
        self._store.write(facts, steps(_ACTIONS[self._fold], fields, encoded, members), token)

    def _read(self, wanted: list[bytes] | None) -> tuple[list[bytes], Result]:
        """The fields that exist, of those wanted or of all, and their values."""
        found = self._store.states(wanted)
        fields = list(found)
        if self._fold == "union":
            members = self._store.members(None if wanted is None else fields)
            return fields, sets.decode(fields, members)
        numbers = states.decode(self._fold, list(found.values()))
        if self._fold == "sum":
            self._check_totals(fields, numbers)
        return fields, tidy(numbers)

    def _check_totals(self, fields: list[bytes], totals: list[Any]) -> None:
        large = [i for i, n in enumerate(totals) if type(n) is int and n.bit_length() > 63]
        # The facts are read after the totals, so they cover every write that those hold.
        dtype = states.sum_dtype(self._store.facts()) if large else None
        if dtype is None:
            return
        limits = np.iinfo(dtype)
        for i in large:
            if not limits.min <= totals[i] <= limits.max:
                key = texts.decode(fields[i])
                raise OverflowError(f"the sum for key {key!r} does not fit {dtype}")


def _stored_fold(settings: Settings) -> str | None:
    """The name of the fold, if Redis can serve these settings."""
    if settings.form != "one" or settings.key is not None or settings.skip_nan:
        return None
    fold = catalogue_name(settings.requests[0].op)
    return fold if fold in _ACTIONS else None


def _stored_names(form: KeyForm) -> str:
    names = list(map(unwrapped, form.names))
    if not all(isinstance(name, str | int) for name in names):
        raise TypeError(f"a RedisTable's key columns need strings or integers as names: {names}")
    return json.dumps(names)


def _key_form(facts: Facts) -> KeyForm:
    if "key names" in facts:
        return KeyForm("dict", tuple(json.loads(facts["key names"])))
    width = texts.key_width(facts)
    return ONE_COLUMN if width is None else KeyForm("tuple", (None,) * width)


def _in_stored_order(form: KeyForm, columns: list[Any], facts: Facts) -> list[Any]:
    """Python keys, with the parts of a tuple in the order that the table has."""
    if form.kind != "column" and "key shape" in facts:
        columns = [columns[i] for i in _key_form(facts).places_in(form)]
    return form.to_python(columns)
