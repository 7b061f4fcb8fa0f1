"""Refuse rows that share a series and a step, unless `data.duplicates` or the end of summer time allows them."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from tftexp.forecast.data.timeline import HOUR, Timeline
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.table import Table
from tftexp.text import pluralize

# One zone for each rule of summer time in wide use.
_ZONES = (
    "America/New_York Europe/London Europe/Berlin Europe/Athens Europe/Moscow Australia/Sydney Pacific/Auckland "
    "America/Mexico_City America/Sao_Paulo America/Santiago Asia/Jerusalem Asia/Tehran Africa/Cairo"
)


def check_duplicates(
    table: Table,
    repeated: np.ndarray,
    series: np.ndarray,
    points: np.ndarray,
    labels: list[str],
    timeline: Timeline,
    context: ReadContext,
) -> None:
    rows = pd.DataFrame({"series": series[repeated], "point": points[repeated], "row": repeated})
    groups = rows.groupby(["series", "point"])["row"].agg(["first", "last", "size"]).reset_index()
    if (policy := context.config.duplicates) != "error":
        context.note(
            f"Merged by data.duplicates={policy}: {pluralize(len(rows), 'row')} into {pluralize(len(groups), 'step')}."
        )
        return
    # Times that carry an offset are never ambiguous; those given a zone by the user still are.
    local = timeline.unit == "tick" and timeline.stride <= HOUR and (not timeline.zone or context.config.timezone)
    changes = [point for point in groups["point"].unique()[:5000] if local and _clocks_go_back(timeline, point)]
    unexplained = groups[~groups["point"].isin(changes) | (groups["size"] > 2)]
    if unexplained.empty:
        context.note(
            f"Averaged, as the hour that repeats when clocks go back: {pluralize(len(groups), 'pair')} of rows, "
            "first at "
            f"{timeline.label(min(changes))}."
        )
        return
    first = unexplained.iloc[0]
    raise context.refuse(
        f"Duplicate rows in {table.source}: series {labels[first['series']]} has {first['size']} rows for "
        f"{timeline.label(first['point'])} ({table.where(first['first'])} and {table.where(first['last'])}); "
        f"{pluralize(len(unexplained), 'step')} in all.",
        "If they are different series, name the columns that tell them apart in data.ids. Otherwise add "
        "data.duplicates=sum, mean or last.",
        f"Give one row for each series and step of frequency {timeline.freq}.",
    )


def _clocks_go_back(timeline: Timeline, point: int) -> bool:
    time = timeline.times(np.array([point]))[0].tz_localize(None)
    if 4 < time.hour < 23:
        return False
    for name in [timeline.zone] if timeline.zone else _ZONES.split():
        try:
            zone = ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError):
            continue
        # Some tables name an hour by its end.
        for moment in (time.to_pydatetime(), (time - pd.Timedelta(timeline.stride, unit="us")).to_pydatetime()):
            if moment.replace(tzinfo=zone).utcoffset() > moment.replace(tzinfo=zone, fold=1).utcoffset():
                return True
    return False
