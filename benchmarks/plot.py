"""The one plot of the performance page."""

import matplotlib.pyplot as plt

OURS, PEERS = "#2563eb", "#9ca3af"
PANELS = {
    "Per second (more is better)": ("LoopX governed", "DBOS workflows", "Bare Celery"),
    "Milliseconds to the start, p50 (less is better)": (" to start, p50",),
}


def draw(figures, path):
    """Bars are medians, and whiskers run from the lowest repeat to the highest."""
    canvas, panels = plt.subplots(1, len(PANELS), figsize=(10, 2.6), layout="constrained")
    for panel, (title, names) in zip(panels, PANELS.items(), strict=True):
        shown = [each for each in figures if any(name in each.name for name in names)][::-1]
        labels = [each.name.partition(" (")[0].removesuffix(" to start, p50") for each in shown]
        bars = panel.barh(
            labels,
            [each.median for each in shown],
            xerr=[
                [each.median - min(each.samples) for each in shown],
                [max(each.samples) - each.median for each in shown],
            ],
            color=[PEERS if label.startswith(("DBOS", "Bare")) else OURS for label in labels],
            height=0.6,
        )
        panel.bar_label(bars, fmt=lambda n: f"{n:,.0f}" if n >= 100 else f"{n:.1f}", padding=4)
        panel.set_title(title, loc="left", fontsize=11)
        panel.margins(x=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, dpi=130)
