"""`tftexp forecast`: forecasts from a saved model."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tftexp.cli.output import check_output, write_output


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="tftexp forecast", description="Forecast a table with a saved model.")
    parser.add_argument("model", metavar="MODEL", help="the best/ folder of a sweep, or a models:/ URI")
    parser.add_argument("file", metavar="FILE", type=Path, help="history, in the layout that the model was trained on")
    parser.add_argument("--future", metavar="FILE", type=Path, help="known covariates for the steps to forecast")
    parser.add_argument("--origin", metavar="TIME", help="the last time that any series' forecast sees, or `latest`")
    parser.add_argument(
        "--by", metavar="COLUMN", nargs="*", action="extend", help="sum the series that share these; alone, sum all"
    )
    parser.add_argument("--over", metavar="STEPS", type=int, help="sum the first steps, as for a lead time")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="a .csv or .parquet file; default: print CSV")
    parser.add_argument("--device", default="cpu", help="where the networks run: cpu (the default), cuda or cuda:N")
    parser.add_argument("--trust-code", action="store_true", help="let a model=custom network import its module")
    args = parser.parse_args(argv)
    if args.output:
        check_output(args.output, [path for path in (args.file, args.future) if path], scored=False)

    from tftexp.cli.model import opened
    from tftexp.forecast.evaluate.tables import write_csv
    from tftexp.forecast.serving.bundle import Bundle
    from tftexp.forecast.serving.forecaster import Forecaster, read_rows
    from tftexp.forecast.serving.request import Request
    from tftexp.text import pluralize, printable

    with opened(args.model, args.trust_code) as model:
        # The table is checked first: loading the networks takes seconds.
        bundle = Bundle.read(model.folder)
        request = Request.checked(bundle.schema, args.origin, args.by, args.over)
        panel = read_rows(bundle, args.file, args.future, request)
        for notice in panel.notices:
            print(printable(f"Note: {notice}"), file=sys.stderr)
        table = Forecaster(bundle, args.trust_code, args.device)._forecast(panel, request)
    if args.output is None:
        write_csv(table, sys.stdout)
        return 0
    write_output(table, args.output, scored=False)
    series = pluralize(len(panel.current) + len(panel.newcomers), "series")
    rows = (
        pluralize(len(table), "total")
        if request.wants_totals
        else pluralize(panel.schema.horizon, panel.schema.timeline.noun)
    )
    print(f"Wrote {rows} of {series} to {args.output}.")
    return 0
