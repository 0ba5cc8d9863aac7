"""Results: their lines, their summary and the file that keeps the latest of each."""

import json
import os
import platform
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

import cpuinfo

ROOT = Path(__file__).parent.parent
LIBRARIES = "hashfold numpy polars duckdb datafusion pyarrow pandas cytoolz dask redis"
MEAN_TARGETS = {"numeric keys": 3, "strings, several keys": 2.5, "db-benchmark": 3, "sweep": 3}


@dataclass
class Result:
    """With no `unit`, `value` is a peer's time over hashfold's, and `target` its least value.
    With one, `value` is a cost and `target` its greatest value."""

    group: str
    case: str
    value: float | None
    target: float | None
    detail: str
    unit: str = ""
    times: dict = field(default_factory=dict)
    answer: dict | None = None

    @property
    def is_ratio(self):
        return not self.unit and self.value is not None

    @property
    def missed(self):
        if self.target is None or self.value is None:
            return False
        return self.value > self.target if self.unit else self.value < self.target

    def __str__(self):
        unit, value, verdict = self.unit or "x", "", ""
        if self.value is not None:
            value = f"{self.value:.2f}{unit}"
            if self.target is not None:
                bound = f"{'<=' if self.unit else '>='}{round(self.target, 1):g}{unit}"
                verdict = f"{'MISSED' if self.missed else 'met'} {bound}"
        return f"{self.group:22} {self.case:32} {value:>9} {verdict:16} {self.detail}"


def milliseconds(seconds):
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def machine():
    processor = cpuinfo.get_cpu_info().get("brand_raw", "unknown processor")
    return f"{processor} ({platform.machine()}), {os.cpu_count()} cores, {platform.system()}"


def versions():
    def version(name):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return "(not installed)"

    libraries = [f"{name} {version(name)}" for name in LIBRARIES.split()]
    return ", ".join([f"Python {platform.python_version()}", *libraries])


def ratios_by_group(results):
    groups = defaultdict(list)
    for result in results:
        if result.is_ratio:
            groups[result.group].append(result)
    return groups


def summary(results):
    groups = ratios_by_group(results)
    yield "Geometric means of the ratio to the fastest peer:"
    for group, members in groups.items():
        ratios = [result.value for result in members]
        detail = f"from {min(ratios):.2f}x to {max(ratios):.2f}x"
        mean = geometric_mean(ratios)
        yield str(Result(group, f"{len(ratios)} cases", mean, MEAN_TARGETS.get(group), detail))

    def worst_first(some):
        return sorted(some, key=lambda result: (not result.is_ratio, result.value))

    lists = {
        "Slower than a peer": [r for r in results if r.is_ratio and r.value < 1],
        "Targets missed": [r for r in results if r.missed],
    }
    if "sweep" in groups:
        lists["Worst of the sweep"] = worst_first(groups["sweep"])[:10]
    for title, members in lists.items():
        yield f"\n{title}: {len(members) or 'none'}"
        yield from map(str, worst_first(members))


class Store:
    """The latest result of every case at one scale, so that runs of a few cases add up."""

    def __init__(self, scale):
        self.path = ROOT / ".benchmarks" / f"latest-scale-{scale:g}.json"
        self.saved = json.loads(self.path.read_text()) if self.path.exists() else {}

    def get(self, group, case):
        return self.saved.get(f"{group}: {case}")

    def results(self):
        return [Result(**fields) for fields in self.saved.values()]

    def add(self, result):
        self.saved[f"{result.group}: {result.case}"] = asdict(result)
        self.path.parent.mkdir(exist_ok=True)
        draft = self.path.with_suffix(".tmp")
        draft.write_text(json.dumps(self.saved))
        draft.replace(self.path)


if __name__ == "__main__":
    everything = Store(scale=1).results()
    print(*everything, "", *summary(everything), sep="\n")
