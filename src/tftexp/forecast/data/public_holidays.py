"""Public holidays as known covariates: how many a step touches, and which one it is or lies next to."""

import difflib
from dataclasses import replace

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.data.timeline import Timeline

HOLIDAYS, HOLIDAY_NAME = "public holidays", "holiday"
HOLIDAY_KINDS = (HOLIDAYS, HOLIDAY_NAME)
_ORDINARY = "none"
_DAYS_AROUND = {-2: "two days before", 1: "the day after", -1: "the day before"}
_STEPS_AROUND = {1: "the step after", -1: "the step before"}
"""Where the steps around two holidays meet, a later entry wins."""
_YEARS_AHEAD = 7
"""In this time each holiday falls on a weekend, so the names of its substitute days are met too."""


def has_week_steps(timeline: Timeline) -> bool:
    return timeline.unit == "day" and timeline.stride > 1


def guess_week_label(timeline: Timeline) -> str:
    """Weeks start on a Monday, and end on any other day, as pandas has it."""
    return "start" if timeline.freq.endswith("W-MON") or timeline.stride % 7 else "end"


def holiday_categories(
    place: str, timeline: Timeline, first_point: int, last_point: int
) -> tuple[list[str], list[str]]:
    """Those of the covariate that names the holiday; and a date of each, which stays if a later package renames it."""
    first, last = timeline.times(np.array([first_point, last_point])).year
    dates = {text: str(date) for date, text in _holidays(place, first, last + _YEARS_AHEAD).items()}
    names = sorted(dates)
    around = [f"{words} {name}" for words in _around(timeline).values() for name in names]
    return [_ORDINARY, *names, *around], [dates[name] for name in names]


def holiday_values(schema: Schema, name: str, points: np.ndarray) -> np.ndarray:
    timeline = schema.timeline
    times = timeline.times(points).tz_localize(None)
    named = _holidays(str(schema.holidays), times.year.min(), times.year.max())
    dates = np.array(list(named), dtype="M8[D]")
    if timeline.days < 2:
        here, holidays = times.to_numpy().astype("M8[D]").astype(np.int64), dates.astype(np.int64)
    else:
        if schema.week_label:
            timeline = replace(timeline, reach=timeline.stride - 1 if schema.week_label == "end" else 0)
        here, holidays = points, timeline.points(dates.astype("M8[us]").astype(np.int64))
    if schema.calendar[name] == HOLIDAYS:
        return np.searchsorted(holidays, here, side="right") - np.searchsorted(holidays, here)

    known = {text: code for code, text in enumerate(schema.categories[name], start=1)}
    if not set(named.values()) <= known.keys():
        then = _names_in_training(schema, name, times.year.min(), times.year.max())
        named = {date: then.get(text, text) for date, text in named.items()}
    codes = np.full(len(points), known[_ORDINARY])
    for distance, words in {**_around(timeline), 0: ""}.items():
        for text, at in reversed(list(zip(named.values(), holidays, strict=True))):
            # A holiday that training did not know of is still counted by the other covariate.
            codes[here == at + distance] = known.get(f"{words} {text}".lstrip(), known[_ORDINARY])
    return codes


def _names_in_training(schema: Schema, name: str, first_year: int, last_year: int) -> dict[str, str]:
    """For each holiday that has a new name, the one that the schema has. Without its date, that is the most alike."""
    stored, dates = schema.categories[name][1:], schema.reading.get("holiday_dates", [])
    stored = stored[: len(stored) // (1 + len(_around(schema.timeline)))]
    years = [first_year - _YEARS_AHEAD, last_year + _YEARS_AHEAD, *(int(date[:4]) for date in dates)]
    today = {str(date): text for date, text in _holidays(str(schema.holidays), min(years), max(years)).items()}
    new, gone = set(today.values()) - set(stored), set(stored) - set(today.values())
    if dates:
        return {today[date]: text for date, text in zip(dates, stored, strict=True) if today.get(date) in new}
    return {alike: text for text in sorted(gone) for alike in difflib.get_close_matches(text, sorted(new), 1, 0.5)}


def _around(timeline: Timeline) -> dict[int, str]:
    return _DAYS_AROUND if timeline.days < 2 else _STEPS_AROUND


def _holidays(place: str, first_year: int, last_year: int) -> dict[object, str]:
    """Names by date, in order, with a year to spare at each end."""
    import holidays

    country, _, region = place.upper().partition("-")
    try:
        # Without a language, the names would follow the locale of whichever machine runs the model.
        named = holidays.country_holidays(
            country, subdiv=region or None, years=range(first_year - 1, last_year + 2), language="en_US"
        )
    except NotImplementedError as error:
        raise InputError(f"data.holidays={place}: {error}. Give an ISO code such as US, GB or DE-BY.") from error
    return {date: named.get_list(date)[0] for date in sorted(named)}
