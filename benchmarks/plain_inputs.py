"""For ablation.py. Once imported, the network gets no linear forecast, profile or seasonal lag."""

from dataclasses import replace
from typing import Any

import numpy as np

from tftexp.features import window_stats as history
from tftexp.features import windows


def _level_only(*arguments: Any) -> history.WindowStats:
    found = history.summarise(*arguments)
    return replace(found, unit=found.size, profile=found.level, terms=np.zeros_like(found.terms))


windows.summarise = _level_only
windows.last_cycle = lambda *arguments: history.last_cycle(*arguments) * np.nan
