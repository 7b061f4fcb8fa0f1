"""For ablation.py. Once imported, the network gets no linear forecast, profile or seasonal lag."""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from tftexp.features import window_stats, windows


def _level_only(*arguments: Any) -> window_stats.WindowStats:
    found = window_stats.summarise(*arguments)
    return replace(found, output_scale=found.input_scale, seasonal_profile=found.level, regressors=0 * found.regressors)


# `patch` fails if a name has gone, where an assignment would silently change nothing.
patch.object(windows, "summarise", _level_only).start()
patch.object(windows, "last_cycle", lambda *arguments: window_stats.last_cycle(*arguments) * np.nan).start()
