"""`tftexp score`: compare an earlier forecast with what happened."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from tftexp.cli.check import data_config
from tftexp.cli.output import check_output, write_output
from tftexp.text import pluralize, printable

_COLUMNS = {
    "mase": ("MASE", ",.3f"),
    "wql": ("WQL", ",.3f"),
    "rmse": ("RMSE", ",.3f"),
    "mean_bias": ("Mean's bias", "+.1%"),
    "coverage": ("80% held", ".1%"),
}


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="tftexp score", description="Compare an earlier forecast with what happened.")
    parser.add_argument("forecast", metavar="FORECAST", type=Path, help="a forecast or totals, as tftexp wrote them")
    parser.add_argument("file", metavar="FILE", type=Path, help="a table with the actual values")
    parser.add_argument("overrides", metavar="data.KEY=VALUE", nargs="*", help="how to read FILE, as for training")
    parser.add_argument("--model", metavar="MODEL", help="read FILE as this folder or models:/ URI does, instead")
    parser.add_argument("--record", action="store_true", help="add the scores to that model's record in MLflow")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="write the forecast with a column `actual`")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_intermixed_args(argv)
    if args.model and args.overrides:
        parser.error("--model says how to read FILE, so give either that or overrides")
    if args.record and not (args.model or "").startswith("models:/"):
        parser.error("--record needs the version that made the forecast, as in --model models:/NAME/1")
    if args.output:
        check_output(args.output, [args.forecast, args.file], scored=True)

    from tftexp.cli.model import model_store, opened
    from tftexp.forecast.serving.bundle import Bundle
    from tftexp.forecast.serving.scoring import score_forecast

    with opened(args.model) if args.model else nullcontext() as model:
        bundle = Bundle.read(model.folder) if model else None
        result = score_forecast(args.forecast, data_config(str(args.file), list(args.overrides)), bundle)
    for notice in result.notices:
        print(printable(f"Note: {notice}"), file=sys.stderr)
    if args.record and model and bundle:
        step = result.steps_since_training(bundle)
        with model_store(f"add to the record of {model.name}") as store:
            store.record(str(model.model_id), result.scores["forecast"], step)
        print(printable(f"The scores are now the metrics actual.* of {model.name}."), file=sys.stderr)
    if args.output:
        write_output(result.table, args.output, scored=True)
    if args.json:
        counts = {"rows": len(result.table), "scored": result.scored}
        print(json.dumps({**counts, **result.scores, "served": result.served}, indent=2))
        return 0
    print(printable(f"{result.scored:,} of {pluralize(len(result.table), 'row')} have an actual {result.target}."))
    titles = {"forecast": "Forecast", "seasonal_naive": "Seasonal naive"}
    print("\n".join(score_lines({titles[name]: scores for name, scores in result.scores.items()})))
    print("Demand was met by " + ", ".join(f"{name} in {share:.1%}" for name, share in result.served.items()) + ".")
    return 0


def score_lines(scores: Mapping[str, Mapping[str, float | None]]) -> list[str]:
    lines = [" " * 16 + "".join(f"{title:>14}" for title, _ in _COLUMNS.values())]
    for model, row in scores.items():
        cells = ("n/a" if row[name] is None else format(row[name], form) for name, (_, form) in _COLUMNS.items())
        lines.append(f"{model:<16}" + "".join(f"{cell:>14}" for cell in cells))
    return lines
