"""Read the calendar dates of a whole column at once, since one cell cannot tell day from month."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.parse.cells import MONTHS, fold

Fields = tuple[int, int, int]
_ORDERS = ("dmy", "mdy", "ymd")
_FILLER = re.compile(
    r"\b((mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|of|de|week ending|w/e)\b|(?<=\d)(st|nd|rd|th|er)\b"
    r"|\[yr\d+\]|^(x|y|yr|fy|cy) ?(?=\d{4})|[年月日]"
)
_PERIODS = {"q": "q", "qtr": "q", "quarter": "q", "t": "q", "w": "w", "wk": "w", "week": "w", "kw": "w", "m": "m"}
_PERIODS |= {"h": "h", "s": "h"}
# The field that each token fills, by the shape of the text: Y four digits, n one or two, M a month's name.
_SHAPES: dict[str, str | dict[str, str]] = {
    "Ynn": "ymd",
    "nnY": {"dmy": "dmy", "mdy": "mdy"},
    "nnn": {"dmy": "dmy", "mdy": "mdy", "ymd": "ymd"},
    "nMn": {"dmy": "dmy", "ymd": "ymd"},
    **{"nMY": "dmy", "MnY": "mdy", "YMn": "ymd", "Mnn": "mdy"},
    **{"Y": "y", "Yn": "ym", "nY": "my", "YM": "ym", "MY": "my", "Mn": "my", "nM": "ym", "Ymn": "y_m"},
    **{"Yqn": "y_q", "qnY": "_qy", "nqY": "q_y", "qnn": "_qy", "nqn": "q_y", "Yhn": "y_h", "hnY": "_hy"},
    **{"Ywn": "y_w", "wnY": "_wy"},
}
# A two-digit year falls in the century that ends the data by this year.
_LATEST_YEAR = 2045


class NotADate(Exception):
    """The text at `index` is no date, or does not agree with the others."""

    def __init__(self, index: int, why: str = "is not a date") -> None:
        self.index, self.why = index, why


def is_date(text: str) -> bool:
    return bool(_interpretations(text)[1] or _interpretations(text, "us")[1]) or _is_split_year(text)


def period_months(text: str) -> int | None:
    """The length of the year, half, quarter or month that a text names; None for anything else."""
    if re.fullmatch(r"(?i)\d{4}\W*(m13|a01|annual|year)?", text):
        return 12
    shape, dates = _interpretations(text)
    if not dates or "Y" not in shape:
        return None
    return 6 if "h" in shape else 3 if "q" in shape else 1 if len(shape) == 2 or "m" in shape else None


def _is_split_year(text: str) -> bool:
    """A season or a fiscal year, such as 2019/20."""
    years = re.fullmatch(r"(\d{4})[-/](\d\d|\d{4})", text)
    return years is not None and int(years[2]) % 100 == (int(years[1]) + 1) % 100


def read_dates(texts: Sequence[str], name: str, context: ReadContext) -> np.ndarray:
    """Days since 1970 for distinct texts, given in the order in which the table has them."""
    if len(texts) > 1 and all(map(_is_split_year, texts)):
        texts = [text[:4] for text in texts]
    shapes, options = zip(*map(_interpretations, texts), strict=True)
    if any("w" in shape for shape in shapes):
        numbering = _week_numbering(texts, name, context)
        options = tuple(_interpretations(text, numbering)[1] for text in texts)
    if not all(options):
        raise NotADate([bool(option) for option in options].index(False))
    _check_spellings(shapes, options)

    given = context.config.dayfirst
    orders = [order for order in _ORDERS if all(order in option for option in options)]
    if given is not None and any(shape in ("nnY", "nnn") for shape in shapes):
        orders = [order for order in orders if order == ("dmy" if given else "mdy")]
    if not orders:
        usual = max(_ORDERS, key=lambda order: sum(order in option for option in options))
        usual = usual if given is None else "dmy" if given else "mdy"
        spelt = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}[usual]
        why = f"is no date when read {spelt}, " + (
            "as the other rows are" if given is None else "as data.dayfirst says"
        )
        raise NotADate([usual in option for option in options].index(False), why)

    days = {order: _days([option[order] for option in options]) for order in orders}
    if all(np.array_equal(days[orders[0]], other) for other in days.values()):
        if len(orders) > 1:
            return days[orders[0]]
        order = orders[0]
    else:
        order = _choose_order(days, texts, name, context)
    if order != "ymd" and {"nnY", "nnn"} & set(shapes):
        context.inferred["dayfirst"] = order == "dmy"
    return days[order]


def _week_numbering(texts: Sequence[str], name: str, context: ReadContext) -> str:
    """ISO and US weeks differ in which years have a week 53, and only that can tell them apart."""
    dates = {
        numbering: [_interpretations(text, numbering)[1].get("ymd") for text in texts] for numbering in ("iso", "us")
    }
    given = context.config.week_numbering or context.from_training("week_numbering")
    fitting = [numbering for numbering in ([given] if given else dates) if all(dates[numbering])]
    if not fitting:
        index = dates[given or "iso"].index(None)
        if _interpretations(texts[index])[0] not in ("Ywn", "wnY"):
            raise NotADate(index)
        rule = f"data.week_numbering={given}" if given else "either ISO or US numbering, given the other rows"
        raise NotADate(index, f"is no week of its year by {rule}")
    if not given and fitting == ["us"]:
        context.inferred["week_numbering"] = "us"
        context.note(f"{name!r} has a week 53 that only US (MMWR) weeks have. Each week is dated by its Monday.")
    elif not given and len(fitting) == 2:
        iso, us = (np.ptp(_days([date for date in weeks if date])) for weeks in dates.values())
        if us < iso and not context.trained:
            context.inferred["week_numbering"] = fitting[0] = "us"
            context.note(f"{name!r} lacks a week 53 that ISO weeks have, so it is read as US (MMWR) weeks.")
    elif given:
        context.inferred["week_numbering"] = given
    return str(fitting[0])


def _monday(year: int, week: int, numbering: str) -> datetime.date:
    """Week 1 holds 4 January. An ISO week begins on Monday, and a US week on the Sunday before."""
    if numbering == "iso":
        return datetime.date.fromisocalendar(year, week, 1)
    fourth = datetime.date(year, 1, 4)
    monday = fourth + datetime.timedelta(days=1 - fourth.isoweekday() % 7, weeks=week - 1)
    if (monday + datetime.timedelta(days=2)).year != year:
        raise ValueError(f"{year} has no week {week}")
    return monday


def _interpretations(text: str, weeks: str = "iso") -> tuple[str, dict[str, Fields]]:
    """The shape of a text, and the date that it names under each order of fields that fits it."""
    tokens = re.findall(r"\d+|[^\W\d_]+", _FILLER.sub(" ", fold(re.sub("[년월일]", " ", text))))
    if len(tokens) == 1 and tokens[0].isdecimal() and len(digits := tokens[0]) in (6, 8):
        if len(digits) == 8 and not re.match(r"(1[6-9]|2[01])\d\d(0\d|1[0-2])", digits):
            tokens = [digits[:2], digits[2:4], digits[4:]]
        else:
            tokens = [digits[:4], digits[4:6], digits[6:]][: len(digits) // 2 - 1]
    shape = "".join(map(_token_shape, tokens))
    layouts = _SHAPES.get(shape, {})
    dates = {}
    for order, layout in (dict.fromkeys(_ORDERS, layouts) if isinstance(layouts, str) else layouts).items():
        pairs = zip(layout, tokens, strict=True)
        fields = {field: MONTHS.get(token) or int(token) for field, token in pairs if field != "_"}
        year = fields["y"]
        if "Y" in shape and year < 1000:
            continue
        month = fields.get("m", 3 * fields.get("q", 1) - 2 + 6 * (fields.get("h", 1) - 1))
        try:
            if "w" in fields:
                year, month, day = _monday(year, fields["w"], weeks).timetuple()[:3]
            else:
                day = datetime.date(year if year > 99 else 2000 + year, month, fields.get("d", 1)).day
        except ValueError:
            continue
        dates[order] = (year, month, day)
    if shape == "nMn" and "dmy" in dates:
        dates["mdy"] = dates["dmy"]
    return shape, dates


def _token_shape(token: str) -> str:
    if token.isdecimal():
        return {1: "n", 2: "n", 4: "Y"}.get(len(token), "?")
    return "M" if token in MONTHS else _PERIODS.get(token, "?")


def _check_spellings(shapes: Sequence[str], options: Sequence[dict[str, Fields]]) -> None:
    """Refuse a column whose cells would all parse, but to the wrong dates."""
    fields = [next(iter(option.values())) for option in options]
    if set(shapes) <= {"Mn", "nM"} and len(fields) > 3:
        same_month = np.diff([month for _, month, _ in fields]) == 0
        if same_month.mean() > 0.5 and max(year for year, _, _ in fields) <= 31 and len({f[1] for f in fields}) > 1:
            raise NotADate(0, "has a day and a month but no year")
    whole = [len(shape) == 3 and shape.isalpha() and not set(shape) & set("qwhm") for shape in shapes]
    if any(whole) and not all(whole):
        raise NotADate(whole.index(sum(whole) < len(whole) / 2), "is not spelt like the other dates")
    iso = [index for index, shape in enumerate(shapes) if shape == "Ynn"]
    loose = [index for index, shape in enumerate(shapes) if shape in ("nnY", "nnn")]
    if len(iso) > 1 and loose and all(fields[i][2] <= 12 for i in iso) and all(fields[i][2] > 12 for i in loose):
        raise NotADate(
            loose[0],
            "is text among real dates that all fall on days 1 to 12, so a spreadsheet has probably swapped their day "
            "and month",
        )


def _days(fields: list[Fields]) -> np.ndarray:
    year, month, day = np.array(fields).T
    if (short := year < 100).any():
        # The data starts after the longest run of two-digit years that it does not use.
        used = np.unique(year[short])
        last = used[np.argmax(np.diff(used, append=used[0] + 100))]
        end = last + (2000 if 2000 + last <= _LATEST_YEAR else 1900)
        year = np.where(short, end - (last - year) % 100, year)
    return ((year - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[D]").astype(np.int64) + day - 1


def _choose_order(days: dict[str, np.ndarray], texts: Sequence[str], name: str, context: ReadContext) -> str:
    """Choose among field orders that all give valid dates, if only one of them spaces the dates evenly."""
    if (before := context.from_training("dayfirst")) is not None and ("dmy" if before else "mdy") in days:
        return "dmy" if before else "mdy"

    def density(values: np.ndarray) -> float:
        steps = np.diff(np.unique(values))
        return float(np.median(steps) / steps.mean()) if len(steps) else 1.0

    densities = {order: density(values) for order, values in days.items()}
    candidates = [order for order in days if order != "ymd"]
    best = max(candidates, key=densities.__getitem__)
    if densities.get("ymd", 0) > 0.6 and densities[best] < 0.3:
        return "ymd"
    differing = [order for order in candidates if not np.array_equal(days[order], days[best])]
    if not differing:
        return best
    index = int(np.argmax(days[best] != days[differing[0]]))
    dates = {order: np.datetime64(int(days[order][index]), "D") for order in candidates}
    if len(texts) > 12 and densities[best] > 0.75 and densities[differing[0]] < 0.25:
        context.note(
            f"{texts[index]!r} in {name!r} is read as {dates[best]}: both orders give dates, but only this one spaces "
            f"them evenly. If that is wrong, add data.dayfirst={str(best != 'dmy').lower()}."
        )
        return best
    raise context.refuse(
        f"The dates in {name!r} fit both day first and month first: {texts[index]!r} is {dates['dmy']} or "
        f"{dates['mdy']}.",
        "Add data.dayfirst=true for the former or data.dayfirst=false for the latter.",
        "Write them as YYYY-MM-DD.",
    )
