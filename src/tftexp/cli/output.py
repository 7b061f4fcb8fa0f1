"""The table that a command writes with `-o`. It replaces only an earlier table of its own kind."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tftexp.errors import InputError
from tftexp.files import atomic, table_columns
from tftexp.ownership import owner_of

if TYPE_CHECKING:
    import pandas as pd

_FROM_THE_FIRST_QUANTILE = re.compile(r"(q0\.\d+_*,){9,}(mean_*,)?(origin_*,)?(over_*,)?(?P<actual>actual_*,)?")


def check_output(output: Path, inputs: Sequence[Path], *, scored: bool) -> None:
    """`scored` says whether the table ends with the actual values."""
    if output.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        raise InputError(f"-o {output}: workbooks are not written. Use {output.stem}.csv, which spreadsheets open.")
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(
            f"-o {output} is not a plain file. Give a name such as forecast.csv, or leave -o out to print."
        )
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"-o {output} would overwrite the input. Give another name.")
    if folder := owner_of(output):
        raise InputError(f"-o {output} would overwrite a part of the results in {folder}. Give another name.")
    if output.stat().st_size and not _is_earlier_output(output, scored):
        kind = "a scored forecast" if scored else "a forecast"
        raise InputError(f"-o {output} exists, and is not {kind} as tftexp writes one. Give another name, or move it.")


def write_output(table: "pd.DataFrame", output: Path, *, scored: bool) -> None:
    from tftexp.forecast.evaluate.tables import write_table

    try:
        with atomic(output.resolve()) as scratch:
            write_table(table, scratch, output.suffix)
            check_output(output, (), scored=scored)  # A file may have been saved there in the meantime.
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror or error}. Choose another -o.") from error


def _is_earlier_output(file: Path, scored: bool) -> bool:
    """A table with a column of the user's after the quantiles has become theirs."""
    header = "".join(f"{name}," for name in table_columns(file))
    ours = _FROM_THE_FIRST_QUANTILE.search(header)
    return ours is not None and ours.end() == len(header) and bool(ours["actual"]) == scored
