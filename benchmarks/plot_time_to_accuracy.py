"""Draw the saved results of time_to_accuracy.py: `python benchmarks/plot_time_to_accuracy.py [OUT.png]`."""

import json
import sys
from pathlib import Path

from matplotlib import ticker
from matplotlib.figure import Figure
from saving import RESULTS

PANELS = {"tourism_monthly": ("Tourism monthly", "mase"), "stallion": ("Stallion", "mae")}
STYLES = {
    "tftexp": ("tftexp: a point is a whole command", "#0072b2"),
    "stock": ("pytorch-forecasting's tuner", "#d55e00"),
    "autotft": ("NeuralForecast's AutoTFT", "#009e73"),
}


def main(target: Path) -> None:
    results = [json.loads(line) for line in (RESULTS / "time_to_accuracy.jsonl").read_text().splitlines()]
    figure, handles = Figure((10, 4), layout="constrained"), {}
    for axes, (name, (title, score)) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for result in (result for result in results if result["set"] == name):
            label, colour = STYLES[result["contestant"]]
            seconds, scores = ([point[key] for point in result["curve"]] for key in ("seconds", score))
            line = "none" if len(scores) == 1 else "-"
            (handles[label],) = axes.step(seconds, scores, where="post", color=colour, marker="o", linestyle=line)
        axes.axvline(120, color="grey", linestyle=":", linewidth=1)
        axes.set(title=title, xscale="log", xlim=(15, 1500), ylabel=f"Test {score.upper()} (lower is better)")
        axes.set_xlabel("Seconds (dotted: a tenth of 20 minutes)")
        axes.set_xticks([20, 60, 120, 300, 600, 1200], minor=False)
        axes.xaxis.set(major_formatter=ticker.ScalarFormatter(), minor_locator=ticker.NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.savefig(target, dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else RESULTS / "time_to_accuracy.png")
