"""The largest problems that are accepted. Beyond them, time and memory would run out only after a long wait."""

from tftexp.errors import InputError
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.pipeline.settings import Settings

MAX_HORIZON = 5_000


def check_horizon(settings: Settings) -> None:
    if (horizon := settings.data.horizon or 0) > MAX_HORIZON:
        raise InputError(
            f"data.horizon={horizon} is beyond the limit of {MAX_HORIZON:,} steps. Forecast longer steps, as with "
            "data.freq=D data.duplicates=sum."
        )


def check_covariates(schema: Schema, most: int) -> None:
    if len(schema.inputs) > most:
        raise InputError(
            f"The table has {len(schema.inputs):,} covariates, and the limit is {most:,}. List those that matter in "
            "data.past, data.known and data.static. If the columns are series, leave data.target out. Or raise "
            "data.max_covariates: three times as many take at least twice as long."
        )
