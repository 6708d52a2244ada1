"""Draws the comparison with the peers."""

import statistics

from matplotlib.figure import Figure

_PANELS = {
    "events": "Durable events a second, 100 sessions",
    "steps": "Tool calls or steps a second",
    "idle": "Publish to ack, idle, in ms (less is better)",
}


def draw(samples, path):
    """Each bar is a median, and its whisker the range."""
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        rows = dict(samples[measure])
        if measure == "events":
            rows |= {f"{name}, batched": each for name, each in samples["batched"].items()}
        medians = [statistics.median(each) for each in rows.values()]
        pairs = list(zip(medians, rows.values(), strict=True))
        spread = [[m - min(each) for m, each in pairs], [max(each) - m for m, each in pairs]]
        colours = ["#1f6feb" if name == "longhaul" else "#b6bec8" for name in rows]
        bars = axes.barh(list(rows), medians, xerr=spread, color=colours, ecolor="#57606a")
        axes.bar_label(bars, [f"{m:,.0f}" if m >= 20 else f"{m:.1f}" for m in medians], padding=4)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set(xticks=[], ylim=(7.6, -0.6))
        axes.margins(x=0.22)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
