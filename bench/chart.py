"""Draws docs/speed.svg from the saved full-size results: `python -m bench.chart`."""

from statistics import geometric_mean

from .report import ROOT, Store, machine, ratios_by_group

PATH = ROOT / "docs" / "speed.svg"
HEADLINES = {
    "numeric keys": "Numeric keys",
    "size=": "size=, against np.bincount",
    "sets": "union and nunique",
    "strings, several keys": "Strings and several keys",
    "NumPy strings": "NumPy strings",
    "db-benchmark": "db-benchmark (H2O)",
    "small calls": "Small calls",
    "Python pairs": "Python pairs",
    "words": "Word count with hf.words",
}


def is_complete(results):
    return HEADLINES.keys() <= ratios_by_group(results).keys()


def draw(results, path=PATH):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    groups = ratios_by_group(results)
    rows = {
        label: [result.value for result in groups[group]]
        for group, label in HEADLINES.items()
        if group in groups
    }
    if not rows:
        raise SystemExit("There are no saved full-size results to draw: run `make bench`.")
    means = [geometric_mean(ratios) for ratios in rows.values()]
    labels = [f"{label} ({len(ratios)})" for label, ratios in rows.items()]

    figure = Figure(figsize=(8, 1.3 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(labels, [mean - 1 for mean in means], left=1, height=0.6, color="#9cc3e6")
    for row, (mean, ratios) in enumerate(zip(means, rows.values(), strict=True)):
        axes.plot(ratios, [row] * len(ratios), "o", markersize=3, color="#17456e", alpha=0.7)
        axes.text(1.01, row, f"{mean:.1f}x", transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xlim(left=min(0.8, 0.9 * min(map(min, rows.values()))))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title("Speed against the fastest peer on each case", loc="left", weight="bold")
    axes.set_xlabel(
        f"Bars: geometric means. Dots: cases, counted in brackets.\n{machine()}", size=8
    )
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hashfold"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(Store(scale=1).results())
