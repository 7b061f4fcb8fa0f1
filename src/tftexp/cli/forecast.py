"""`tftexp forecast`: forecasts from a saved model."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tftexp.errors import InputError


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="tftexp forecast", description="Forecast a table with a saved model.")
    parser.add_argument("model", metavar="MODEL_DIR", type=Path, help="the best/ folder of a sweep")
    parser.add_argument("file", metavar="FILE", type=Path, help="history, in the layout that the model was trained on")
    parser.add_argument("--future", metavar="FILE", type=Path, help="known covariates for the steps to forecast")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="a .csv or .parquet file; default: print CSV")
    parser.add_argument("--trust-code", action="store_true", help="let a model=custom network import its module")
    args = parser.parse_args(argv)
    if args.output:
        _check_output(args.output, [path for path in (args.file, args.future) if path])

    from tftexp.evaluate.tables import to_csv, write_table
    from tftexp.serving.bundle import Bundle
    from tftexp.serving.forecaster import Forecaster, read_rows
    from tftexp.text import pluralize, printable

    # The table is checked first: loading the networks takes seconds.
    bundle = Bundle.read(args.model)
    panel = read_rows(bundle, args.file, args.future)
    for notice in panel.notices:
        print(printable(f"Note: {notice}"), file=sys.stderr)
    table = Forecaster(bundle, args.trust_code)._forecast(panel)
    if args.output is None:
        sys.stdout.write(to_csv(table))
        return 0
    try:
        write_table(table, args.output)
    except OSError as error:
        raise InputError(f"{args.output} cannot be written: {error.strerror or error}. Choose another -o.") from error
    series = pluralize(len(panel) + len(panel.newcomers), "series")
    print(f"Wrote {pluralize(panel.schema.horizon, 'step')} of {series} to {args.output}.")
    return 0


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    if output.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        raise InputError(f"-o {output}: workbooks are not written. Use {output.stem}.csv, which spreadsheets open.")
    if output.exists() and not output.is_file():
        raise InputError(
            f"-o {output} is not a plain file. Give a name such as forecast.csv, or leave -o out to print."
        )
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"-o {output} would overwrite the input. Give another name.")
