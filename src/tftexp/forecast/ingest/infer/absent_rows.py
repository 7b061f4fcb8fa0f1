"""Work out what a step without a row means: a zero, a step that never occurs, or a gap in the measurements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.closed_steps import slots_in_a_week, slots_of, slots_seen
from tftexp.forecast.data.timeline import Timeline
from tftexp.text import pluralize

LONG_BREAK_DAYS = 28
"""A shorter break may be a holiday closure or an outage, and does not make a series seasonal."""
_CHANCE = 0.01
_MATERIAL_SHARE = 0.2
"""Where the evidence is open, a series that lacks less than this is forecast much alike under both readings."""


@dataclass(frozen=True)
class History:
    """One series, from its first value on."""

    start: int
    values: np.ndarray
    absent: np.ndarray
    """The steps that have no row. Their values are NaN, as are those of empty cells."""

    def only(self, kept: np.ndarray) -> "History":
        return History(self.start, self.values[kept], self.absent[kept])

    @cached_property
    def seen(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    @cached_property
    def gaps(self) -> np.ndarray:
        """The length of each run of absent steps."""
        return np.diff(np.flatnonzero(np.diff(self.absent, prepend=False, append=False)))[::2]

    @property
    def could_omit_zeros(self) -> bool:
        """Days without a sale are scattered, and a sum of random sales is zero at most exp(-mean² / variance) often."""
        filled = np.append(self.seen, np.zeros(self.gaps.sum()))
        if not len(self.gaps) or not filled.any():
            return False
        is_scattered = np.mean(self.absent.mean() ** (self.gaps - 1) > _CHANCE) > 0.5
        expected_zeros = len(filled) * np.exp(-(filled.mean() ** 2) / filled.var())
        return bool(is_scattered and self.gaps.sum() <= 2 * expected_zeros + 2)

    @property
    def single_units(self) -> int:
        """The steps with the least value that there can be above zero: one piece, or one of its prices."""
        sales = self.seen[self.seen > 0]
        if (least := sales.min(initial=np.inf)) == 1:
            return int(np.count_nonzero(sales == 1))
        # Two pieces cost twice as much as one, and nothing lies between the two.
        ones, more = sales[sales < 1.5 * least], sales[sales >= 1.5 * least]
        comes_in_units = len(ones) >= 3 and len(more) and more.min() > 1.9 * least and np.isin(2 * ones, more).any()
        return len(ones) if comes_in_units else 0

    @property
    def is_a_level(self) -> bool:
        """Whether the values stay close together or move smoothly, so that a gap would have had one like them."""
        low, high = np.quantile(self.seen, [0.05, 0.95])
        return bool(high < 1.9 * low or len(self.seen) < 3 or np.diff(self.seen).var() < 0.8 * self.seen.var())


@dataclass(frozen=True)
class Meaning:
    fill: str
    reason: str
    closed_slots: str = ""
    """For each slot of the week, 1 if no series has it."""


def infer_fill(histories: list[History], closures: np.ndarray, timeline: Timeline, *, summed: bool) -> Meaning | None:
    """None if the table cannot tell zeros from gaps, and it matters.

    `closures` are the points at which no series has a row, and `summed` says that each value adds up several rows.
    """
    values = np.concatenate([history.seen for history in histories])
    closed, slots = closed_steps(histories, timeline)
    usual = [
        history.only(~never & ~(history.absent & np.isin(history.start + np.arange(len(never)), closures)))
        for history, never in zip(histories, closed, strict=True)
    ]
    absent, zeros = sum(history.absent.sum() for history in histories), np.count_nonzero(values == 0)
    sparse = [history for history in usual if history.could_omit_zeros]
    why_not_zero = "nothing in the values points to zeros"
    if np.mean(values < 0) > 0.1:
        why_not_zero = "the target is often negative"
    elif (ones := sum(history.single_units for history in sparse)) >= 5 * (zeros + 1):
        return Meaning("zero", f"a single unit occurs {pluralize(ones, 'time')}, and zero {pluralize(zeros, 'time')}")
    elif zeros > 0.1 * absent:
        why_not_zero = "the table writes its zeros"
    elif sum(history.absent.sum() for history in usual) < 2 * sum(
        _off_season_steps(history, timeline) for history in histories
    ):
        return Meaning("zero", "most of them lie between seasons, at the same time each year")
    elif _mostly_lumpy([history for history in sparse if not history.is_a_level], usual):
        if summed or _small_series_lack_more(usual):
            return Meaning("zero", "rows are summed" if summed else "the smaller a series is, the more rows it lacks")
        return None
    never = sum(steps.sum() for steps in closed)
    if never > 0.1 * sum(np.isnan(history.values).sum() for history in histories):
        return Meaning("closed", "the same times of the week never have a value", slots)
    return Meaning("mask", why_not_zero)


def refuse_open_meaning(source: str, absent_steps: int) -> InputError:
    return InputError(
        f"{source} has no row for {pluralize(absent_steps, 'step')}, and its values do not show why. Add "
        "data.fill=zero if those are zeros, such as days without a sale, or data.fill=mask if they were not measured."
    )


def closed_steps(histories: list[History], timeline: Timeline) -> tuple[list[np.ndarray], str]:
    """Those of each history, and the slots of the week that no series has, as `Meaning` holds them."""
    if not slots_in_a_week(timeline):
        return [np.zeros(len(history.values), bool) for history in histories], ""
    seen, never = np.stack([slots_seen(timeline, history.values, history.start) for history in histories], axis=1)
    steps = [
        own[slots_of(timeline, history.start + np.arange(len(history.values)))] & np.isnan(history.values)
        for history, own in zip(histories, never, strict=True)
    ]
    return steps, "".join(map(str, (never.any(axis=0) & ~seen.any(axis=0)).astype(int)))


def _off_season_steps(history: History, timeline: Timeline) -> int:
    """The steps of long gaps, if most of those that have a year before or after them are absent then too."""
    year = round(365.25 / timeline.days) if 0 < timeline.days < 100 else len(history.absent)
    if year >= len(history.absent):
        return 0
    in_long_gap = history.absent.copy()
    in_long_gap[history.absent] = np.repeat(history.gaps * timeline.days >= LONG_BREAK_DAYS, history.gaps)
    earlier, later = in_long_gap[:-year], in_long_gap[year:]
    recurs = np.count_nonzero(earlier & later) > 2 / 3 * np.count_nonzero(earlier | later)
    return int(in_long_gap.sum()) if recurs and history.gaps.max() < year else 0


def _mostly_lumpy(lumpy: list[History], histories: list[History]) -> bool:
    is_material = any(history.absent.mean() > _MATERIAL_SHARE and len(history.gaps) >= 10 for history in lumpy)
    return is_material and 2 * sum(len(series.gaps) for series in lumpy) > sum(len(series.gaps) for series in histories)


def _small_series_lack_more(histories: list[History]) -> bool:
    """A series is small by its values, or by how few times they hold its least one, which no price distorts."""
    from scipy.stats import spearmanr

    pairs = [(series.absent.mean(), series.seen[series.seen > 0]) for series in histories if (series.seen > 0).any()]
    shares = [share for share, _ in pairs]
    if len(set(shares)) < 3:
        return False
    sizes = ([seen.mean() for _, seen in pairs], [seen.mean() / seen.min() for _, seen in pairs])
    return any(
        len(set(size)) > 1 and spearmanr(shares, size, alternative="less").pvalue < 2 * _CHANCE for size in sizes
    )
