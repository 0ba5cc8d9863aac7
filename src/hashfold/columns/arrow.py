"""The Arrow C interface, in and out. Buffers are read where they lie."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import nanoarrow as na
import numpy as np

from hashfold._reader import Format
from hashfold._source import Source
from hashfold.columns.cast import with_usual_unit
from hashfold.columns.column import Array, Column, Flags, concatenate, objects, vacant
from hashfold.columns.nested import (
    AnyColumn,
    Dictionary,
    Encoded,
    Lists,
    Matrix,
    Structs,
    join_offsets,
    ordered,
    scalars,
)
from hashfold.columns.types import BOOL, BYTES, INT, MAX_TEXT, OBJECT, STR, ColumnType, type_of

_NUMBERS = dict(zip("cCsSiIlLefg", "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split(), strict=True))  # noqa: SIM905
_FORMATS = {"i": Format.SIGNED, "u": Format.UNSIGNED, "f": Format.FLOAT}
_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
_DAY = 86_400
_ORDERED = 1  # a flag of the schema
_BLOCK_ROWS = 1 << 15  # whose temporary arrays stay in the cache


class ArrowColumn(NamedTuple):
    """Chunks that have not been looked at yet."""

    schema: Any
    chunks: list[Any]


def open_arrow(data: Any) -> ArrowColumn:
    stream = na.c_array_stream(data)
    return ArrowColumn(stream.get_schema(), [chunk for chunk in stream if len(chunk)])


def fields_of(table: ArrowColumn) -> list[tuple[str, ArrowColumn]]:
    if any(_nulls(chunk) is not None for chunk in table.chunks):
        raise ValueError("a table's rows cannot be null as a whole")
    return _fields(table)


def _fields(table: ArrowColumn) -> list[tuple[str, ArrowColumn]]:
    return [
        (field.name, ArrowColumn(field, [_child(c, i, c.offset, len(c)) for c in table.chunks]))
        for i, field in enumerate(table.schema.children)
    ]


def _child(chunk: Any, index: int, start: int, length: int) -> Any:
    return chunk.child(index)[start : start + length]


def _buffer(chunk: Any, index: int, dtype: Any) -> Array:
    return np.frombuffer(chunk.view().buffer(index), dtype)


def _validity(chunk: Any) -> int:
    return int(chunk.buffers[0]) if chunk.null_count else 0


def _nulls(chunk: Any) -> Flags | None:
    if not _validity(chunk):
        return None
    bits = np.unpackbits(_buffer(chunk, 0, np.uint8), bitorder="little")
    nulls: Flags = bits[chunk.offset : chunk.offset + len(chunk)] == 0
    return nulls if nulls.any() else None


def read_arrow(column: ArrowColumn) -> AnyColumn:
    schema, chunks = column
    format = schema.format
    if schema.dictionary is not None:
        return _read_dictionary(column)
    if format in _NUMBERS:
        return _read_numbers(chunks, format)
    if format == "b":
        return Column(BOOL, _fixed_width(chunks, Format.BITS, 0))
    if format == "tdD":
        return Column(type_of(np.dtype("M8[D]")), _fixed_width(chunks, Format.SIGNED, 4))
    if format == "tdm" or format[:2] in ("ts", "tD"):
        kind = "m" if format[1] == "D" else "M"
        type = type_of(np.dtype(f"{kind}8[{_UNITS[format[2]]}]"))._replace(zone=format[4:] or None)
        return Column(type, _fixed_width(chunks, Format.SIGNED, 8))
    if format in ("u", "U", "z", "Z", "vu", "vz"):
        return Column(STR if format[-1] in "uU" else BYTES, _text_source(chunks, format))
    if format.startswith("w:"):
        return Column(BYTES, _fixed_width(chunks, Format.FIXED_BYTES, int(format[2:])))
    if format == "+s":
        return _read_structs(column)
    if format.startswith("tt"):
        return _read_encoded(column, 4 if format[2] in "sm" else 8)
    if format.startswith("d:"):
        scale, bits = map(int, f"{format},128".split(",")[1:3])
        unscaled = cache(partial(_read_unscaled, chunks, bits // 8, scale))  # each fold asks
        return replace(_read_encoded(column, bits // 8), unscaled=unscaled)
    if format in ("+l", "+L", "+m") or format.startswith("+w:"):
        return _read_lists(column)
    if format == "n":
        return vacant(INT, sum(map(len, chunks)))
    return _read_objects(column)


def _read_objects(column: ArrowColumn) -> Column:
    try:
        return objects([item for chunk in column.chunks for item in na.Array(chunk).iter_py()])
    except (KeyError, NotImplementedError) as error:
        raise TypeError(f"Arrow's type {column.schema.format!r} is not supported") from error


def _read_encoded(column: ArrowColumn, itemsize: int) -> Encoded:
    """Decimals and times of day, whose bytes are their codes."""
    schema, chunks = column
    kind, format = ("i", Format.SIGNED) if itemsize <= 8 else ("S", Format.FIXED_BYTES)

    def decode(codes: Column) -> Column:
        data = codes.to_numpy()
        if schema.format.startswith("tt"):
            _check_times(data, _UNITS[schema.format[2]])
        buffers = [_validity_for(codes.missing), np.ascontiguousarray(data).view(np.uint8)]
        chunk = na.c_array_from_buffers(schema, len(codes), buffers)
        return _read_objects(ArrowColumn(schema, [chunk]))

    codes = Column(type_of(np.dtype(f"{kind}{itemsize}")), _fixed_width(chunks, format, itemsize))
    return Encoded([codes], OBJECT, decode)


def _read_unscaled(chunks: list[Any], itemsize: int, scale: int) -> Column | None:
    """The low word of each decimal, if the others only repeat its sign."""
    for chunk in chunks if itemsize > 8 else ():
        words = _buffer(chunk, 1, np.uint8).view(np.int64).reshape(-1, itemsize // 8)
        words = words[chunk.offset : chunk.offset + len(chunk)]
        for block in np.array_split(words, len(words) // _BLOCK_ROWS + 1):
            signs = block[:, 0] >> 63
            if any((high != signs).any() for high in block.T[1:]):
                return None
    source = _fixed_width(chunks, Format.SIGNED, min(itemsize, 8), itemsize)
    return Column(INT._replace(scale=scale), source)


def _check_times(ticks: Array, unit: str) -> None:
    """Two codes must not give one `datetime.time`."""
    if ((ticks < 0) | (ticks >= np.timedelta64(1, "D") // np.ones((), f"m8[{unit}]"))).any():
        raise ValueError("times of day must be from 0 to less than 24 hours")
    if unit == "ns" and (ticks % 1000).any():
        raise ValueError("times of day with nanoseconds are not supported: cast them to int64")


def _read_numbers(chunks: list[Any], format: str) -> Column:
    dtype = np.dtype(_NUMBERS[format])
    source = _fixed_width(chunks, _FORMATS[dtype.kind], dtype.itemsize)
    if len(chunks) != 1 or source.nullable:
        return Column(type_of(dtype), source)
    (chunk,) = chunks
    return Column(type_of(dtype), _buffer(chunk, 1, dtype)[chunk.offset :][: len(chunk)])


def _fixed_width(chunks: list[Any], format: Format, itemsize: int, stride: int = 0) -> Source:
    source, stride = Source(format, itemsize), stride or itemsize
    for chunk in chunks:
        data = chunk.buffers[1] + chunk.offset * stride
        source.add(chunk, len(chunk), data, stride, _validity(chunk), chunk.offset)
    return source


def _text_source(chunks: list[Any], format: str) -> Source:
    has_views = format[0] == "v"
    itemsize = 16 if has_views else 4 if format.islower() else 8
    source = Source(Format.VIEWS if has_views else Format.OFFSETS, itemsize)
    for chunk in chunks:
        _, data, *heaps = chunk.buffers
        places = None
        if has_views:  # the last buffer holds the sizes of the others
            sizes = _buffer(chunk, len(heaps) + 1, np.int64).tolist()
            places = np.array(list(zip(heaps[:-1], sizes, strict=True)), np.uintp)
            heap = places.ctypes.data, len(places)
        else:
            heap = heaps[0], chunk.view().buffer(2).size_bytes
            if heap[1] > MAX_TEXT and np.diff(_buffer(chunk, 1, np.int64)).max() > MAX_TEXT:
                raise ValueError(f"a string may have at most {MAX_TEXT:,} bytes")
        data += chunk.offset * itemsize
        source.add(
            (chunk, places), len(chunk), data, itemsize, _validity(chunk), chunk.offset, *heap
        )
    return source


def _read_dictionary(column: ArrowColumn) -> Dictionary:
    schema, chunks = column
    spans: dict[Any, slice] = {}
    dictionaries, chunk_spans, total = [], [], 0
    for chunk in chunks:
        values = chunk.dictionary
        place = values.buffers, values.offset, len(values), values.n_children and id(chunk)
        if place not in spans:
            spans[place] = slice(total, total + len(values))
            total += len(values)
            dictionaries.append(values)
        chunk_spans.append(spans[place])
    values = scalars(
        read_arrow(ArrowColumn(schema.dictionary, [d for d in dictionaries if len(d)]))
    )
    if schema.flags & _ORDERED:
        values = ordered(values)
    return Dictionary(_read_numbers(chunks, schema.format), values.load(), chunk_spans)


def _missing(chunks: list[Any]) -> Flags | None:
    nulls = list(map(_nulls, chunks))
    if all(flags is None for flags in nulls):
        return None
    pairs = zip(chunks, nulls, strict=True)
    return np.concatenate(
        [np.zeros(len(c), bool) if flags is None else flags for c, flags in pairs]
    )


def _read_structs(column: ArrowColumn) -> Structs:
    fields = {name: scalars(read_arrow(field)) for name, field in _fields(column)}
    return Structs(fields, sum(map(len, column.chunks)), _missing(column.chunks))


def _read_lists(column: ArrowColumn) -> Lists:
    schema, chunks = column
    size = int(schema.format[3:]) if schema.format[1] == "w" else None
    parts, children = [np.zeros(1, np.int64)], []
    for chunk in chunks:
        if size is None:
            offsets = _buffer(chunk, 1, np.int64 if schema.format == "+L" else np.int32)
            # They become addresses, so a private copy is checked.
            offsets = offsets[chunk.offset : chunk.offset + len(chunk) + 1].astype(np.int64)
            bounded = np.r_[0, offsets, len(chunk.child(0))]
            if (bounded[1:] < bounded[:-1]).any():
                raise ValueError("an Arrow list's offsets must rise, and stay within its elements")
        else:
            offsets = (chunk.offset + np.arange(len(chunk) + 1)) * size
        parts.append(offsets)
        if offsets[-1] > offsets[0]:
            children.append(_child(chunk, 0, int(offsets[0]), int(offsets[-1] - offsets[0])))
    elements = scalars(read_arrow(ArrowColumn(schema.child(0), children))).load()
    return Lists(join_offsets(parts), elements, _missing(chunks), size=size)


def export_table(columns: dict[str, Column | Lists | Matrix]) -> Any:
    """The capsule of a stream with one record batch."""
    arrays = [export_column(column) for column in columns.values()]
    schema = na.struct(
        {name: array.schema for name, array in zip(columns, arrays, strict=True)}, False
    )
    batch = na.c_array_from_buffers(schema, len(arrays[0]), [None], children=arrays)
    return na.c_array_stream(batch).__arrow_c_stream__()


def _bitmap(flags: Flags) -> Array:
    return np.packbits(flags, bitorder="little")


def _validity_for(missing: Flags | None) -> Array | None:
    return None if missing is None else _bitmap(~missing)


def export_column(column: Column | Lists | Matrix) -> Any:
    n = len(column)
    if isinstance(column, Lists):
        child = export_column(column.elements)
        schema = na.large_list(child.schema)
        return na.c_array_from_buffers(schema, n, [None, column.offsets], children=[child])
    if isinstance(column, Matrix):
        width = len(column.columns)
        child = export_column(
            concatenate(column.columns).take(np.arange(n * width).reshape(width, n).T.ravel())
        )
        schema = na.fixed_size_list(child.schema, width)
        return na.c_array_from_buffers(schema, n, [None], children=[child])

    type = column.type
    if type.kind == "O":
        import pyarrow  # only it can find the Arrow type of arbitrary objects

        return na.c_array(pyarrow.array(column.to_python()))
    if type.kind in "Mm":
        column = with_usual_unit(column)
    data, heap, missing = column.flatten()
    if heap is not None:
        schema, buffers = na.large_string() if type.kind == "T" else na.large_binary(), [data, heap]
    elif type.kind == "b":
        schema, buffers = na.bool_(), [_bitmap(data != 0)]
    elif type.kind in "Mm":
        is_nat = np.isnat(data.view(column.type.dtype))
        missing = is_nat if missing is None else missing | is_nat
        schema, data = _time_schema(type, column.type, np.where(missing, 0, data))
        buffers = [data]
    else:
        schema = getattr(na, type.dtype.name)()
        buffers = [data.astype(type.dtype, copy=False).view(np.uint8)]
    return na.c_array_from_buffers(schema, n, [_validity_for(missing), *buffers])


def _time_schema(given: ColumnType, usual: ColumnType, ticks: Array) -> tuple[Any, Array]:
    unit = np.datetime_data(usual.dtype)[0]
    if usual.kind == "m":
        return na.duration(unit), ticks
    if np.datetime_data(given.dtype)[0] in "YMWD" and (abs(ticks) < 2**31 * _DAY).all():
        return na.date32(), (ticks // _DAY).astype(np.int32)
    return na.timestamp(unit, usual.zone), ticks
