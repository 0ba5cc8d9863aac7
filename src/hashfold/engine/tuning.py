"""The thresholds between paths. None of them changes an answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache


@dataclass
class Tuning:
    small_rows: int = 4096
    """Below this a batch is not sampled, and the machine is not asked about itself."""
    lane_rows: int = 16_384
    """The fewest rows that are worth a thread."""
    lane_round_words: int = 1 << 26
    """Input that a lane reads between two chances for Ctrl-C."""
    cache_bytes: int | None = None
    """What one thread's table may take before the table is sharded; by default, the L2 cache."""
    shard_rows: int = 65_536
    """The fewest rows left that repay the cost of sharding."""
    direct_slots: int = 1 << 21
    """The largest range of keys that is indexed directly."""
    sparse_slots: int = 1 << 17
    """An index smaller than this is kept at a load of 1/8."""
    hot_keys: int = 8192
    scratch_bytes: int = 36 << 20
    """For the records of a radix round, beyond what the table's size allows."""
    host_rows: int = 65_536
    """The most rows that go to a Python or ufunc fold at a time."""
    buffered_pairs: int = 16_384


TUNING = Tuning()


@contextmanager
def lowered() -> Iterator[None]:
    """For tests: thresholds that a few hundred rows cross."""
    usual = vars(TUNING).copy()
    vars(TUNING).update(
        small_rows=64,
        lane_rows=32,
        lane_round_words=1024,
        cache_bytes=2048,
        shard_rows=16,
        direct_slots=4096,
        sparse_slots=64,
        hot_keys=8,
        scratch_bytes=8192,
        host_rows=97,
        buffered_pairs=61,
    )
    try:
        yield
    finally:
        vars(TUNING).update(usual)


def cache_bytes() -> int:
    return TUNING.cache_bytes or _level_2_cache()


@cache
def _level_2_cache() -> int:
    try:
        with open("/sys/devices/system/cpu/cpu0/cache/index2/size") as file:
            size = int(file.read().strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        size = 0
    return min(max(size, 1 << 20), 4 << 20)


@cache
def usable_cpus() -> int:
    from loky import cpu_count  # it knows a container's quota

    return int(cpu_count())


def at_most(threads: int | None) -> Callable[[int], int]:
    """`threads_for`, for the layers that do not know the tuning."""
    return lambda n_rows: threads_for(n_rows, threads)


def threads_for(n_rows: int, threads: int | None) -> int:
    most = n_rows // TUNING.lane_rows
    return 1 if most < 2 else min(most, threads or usable_cpus(), 256)
