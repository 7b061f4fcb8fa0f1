"""Find the length of the seasonal cycle of series that count steps, and so have no calendar to give it."""

import numpy as np

from tftexp.forecast.ingest.build.reindex import RowIndex

_SERIES_READ, _STEPS_READ, _LEAST_CYCLES = 200, 20_000, 3


def find_season(index: RowIndex, target: np.ndarray) -> int:
    """The first lag at which the autocorrelation peaks far above chance, or else 1. No held-out step is read."""
    longest = min(int(index.lengths.max()) // 2, _STEPS_READ)
    sums, pairs = np.zeros((2, longest // _LEAST_CYCLES + 2))
    for series in range(0, len(index.kept), len(index.kept) // _SERIES_READ + 1):
        values = target[index.offsets[series] :][: min(index.lengths[series] // 2, longest)]
        if len(steps := np.flatnonzero(~np.isnan(values))) < 4 * _LEAST_CYCLES:
            continue
        detrended = np.zeros(len(values))
        detrended[steps] = values[steps] - np.polyval(np.polyfit(steps, values[steps], 1), steps)
        if (spread := detrended[steps].std()) > 1e-9 * np.abs(values[steps]).max():
            lags = min(len(sums), len(values) // _LEAST_CYCLES + 2)
            sums[:lags] += np.fft.irfft(np.abs(np.fft.rfft(detrended / spread, 2 * len(values))) ** 2)[:lags]
            pairs[:lags] += len(values) - np.arange(lags)
    correlation = sums / np.maximum(pairs, 1)
    # A drifting level also correlates, but only a cycle makes that rise again. Bartlett's formula gives its noise.
    rise = correlation - np.minimum.accumulate(correlation)
    noise = np.sqrt((2 * np.cumsum(np.append(0, correlation[:-1]) ** 2).clip(1) - 1) / np.maximum(pairs, 1))
    is_peak = (correlation >= np.roll(correlation, 1)) & (correlation > np.roll(correlation, -1))
    peaks = np.flatnonzero((is_peak & (rise > np.maximum(4 * noise, 0.2)) & (correlation > 2 * noise))[:-1])
    return int(peaks[np.argmax(correlation[peaks] > 0.8 * correlation[peaks].max())]) if len(peaks) else 1
