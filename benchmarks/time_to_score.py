"""Sum up what suite.py and suite_peers.py have saved: seconds against version 0.2, and the time to each peer's score.

    python benchmarks/time_to_score.py

tftexp's time to a peer's score is that of the quickest of its commands whose loss on the task is no higher.
"""

import numpy as np
import pandas as pd
from saving import RESULTS

COMMANDS = ["single", "default", "pretrained"]


def latest(benchmark: str, side: str) -> pd.DataFrame:
    results = pd.read_json(RESULTS / f"{benchmark}.jsonl", lines=True).rename(columns={side: "side"})
    return results.drop_duplicates(["task", "side"], keep="last")


def mean(ratios: pd.Series) -> float:
    return round(float(np.exp(np.log(ratios.dropna()).mean())), 3)


def main() -> None:
    results = pd.concat([latest("suite", "variant"), latest("suite_peers", "peer")])
    loss, seconds, ratio, in_trials = (
        results.pivot(index="task", columns="side", values=name) for name in ("SQL", "seconds", "ratio", "in_trials")
    )
    print(f"Outside trials: {1 - (in_trials['default'] / seconds['default']).mean():.0%}")
    if "clone" in loss:
        longer, worse = (one["default"] / one["clone"] for one in (seconds, loss))
        print(f"Over 0.2: seconds {mean(longer)} ({longer.min():.2f} to {longer.max():.2f}), loss {mean(worse)}")
    ratio = ratio.dropna(subset="default")
    table = ratio.round(2).astype(str) + " (" + seconds.loc[ratio.index].round().astype(str) + ")"
    print(table.to_string(), ratio.apply(mean).to_string(), seconds.loc[ratio.index].apply(mean).to_string(), sep="\n")
    own = loss.columns.intersection(COMMANDS)
    for peer in loss.columns.intersection(["autogluon", "chronos2"]):
        scored = ratio.dropna(subset=peer)
        times = seconds.loc[scored.index, own].where(scored[own].le(scored[peer], axis=0)).min(axis=1)
        shares = (times / seconds[peer]).dropna()
        print(f"{peer}: reached on {len(shares)} of {len(scored)} tasks, in {mean(shares)} of its time")
        print(times.dropna().to_dict(), "\nNot reached:", ", ".join(times.index[times.isna()]))


if __name__ == "__main__":
    main()
