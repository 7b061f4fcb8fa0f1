"""Times that are written as a year with decimals: 1871.01 for January, or 1958.204 for a share of the year."""

import numpy as np

from tftexp.forecast.ingest.context import ReadContext


def decimal_years(texts: list[str], context: ReadContext) -> np.ndarray:
    """As datetime64. A saved model's table may be too short to show what the decimals are, so its own decides."""
    numbers, decimals = np.array(texts, dtype=np.float64), [text.partition(".")[2] for text in texts]
    years, shares = (numbers // 1 - 1970).astype(np.int64), numbers % 1
    kind = context.inferred["decimal_years"] = context.from_training("decimal_years") or _kind(decimals, shares)
    if kind == "days":
        first, following = ((years + step).astype("M8[Y]").astype("M8[D]") for step in (0, 1))
        days = shares * (following - first).astype(np.int64)
        # Some count from the start of a day, and some from its middle.
        is_middle = np.cos(2 * np.pi * days).mean() < 0
        return first + np.floor(days + (0 if is_middle else 0.5)).astype(np.int64)
    months = {
        "hundredths": np.round(100 * shares) - 1,
        "months": np.array([int(digits[:2] or 0) for digits in decimals]) - 1,
        "quarters": 3 * (np.round(10 * shares) - 1),
        "twelfths": np.round(12 * shares),
    }[kind]
    return (12 * years + months.astype(np.int64)).astype("M8[M]")


def _kind(decimals: list[str], shares: np.ndarray) -> str:
    if {"1", "10"} <= set(decimals) <= set(map(str, range(1, 13))):
        return "months"
    hundredths = np.round(100 * shares, 4)
    if np.isin(hundredths, np.arange(1, 13)).all():  # As a number, October's .10 has lost its zero.
        return "hundredths"
    if np.isin(hundredths, (10, 20, 30, 40)).all():
        return "quarters"
    return "twelfths" if np.abs(12 * shares - np.round(12 * shares)).max() < 0.07 else "days"
