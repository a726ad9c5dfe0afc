"""The trade between recall and mean recall that the long-tail dial makes."""

from pathlib import Path


def plot_tail_sweep(results: dict[float, dict[str, float]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    for length in (50, 100):
        points = {
            tau: (own[f"R@{length}"], own[f"mR@{length}"]) for tau, own in sorted(results.items())
        }
        axes.plot(*zip(*points.values(), strict=True), marker="o", label=f"K = {length}")
    for tau, point in points.items():
        axes.annotate(f"τ {tau:g}", point, xytext=(5, 5), textcoords="offset points", size=8)
    axes.set(xlabel="R@K (%)", ylabel="mR@K (%)")
    axes.set_title(title, parse_math=False)
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)
