import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from panels import panel_of, table

from tftexp.forecast.base import SeasonalNaive
from tftexp.forecast.features import memo as module
from tftexp.forecast.features.batches import Windows
from tftexp.forecast.features.memo import Memo
from tftexp.forecast.features.preprocessor import Preprocessor, Stages

SQUARES = np.dtype([("square", "i8")])


@pytest.fixture
def memo(tmp_path):
    return Memo(tmp_path / "cache" / "table")


def squares(memo, rows):
    """Also the rows that had to be computed."""
    rows, computed = np.array(rows), []

    def compute(places):
        computed.extend(rows[places])
        return (rows[places] ** 2).view(SQUARES)

    assert memo.records(rows, 100, SQUARES, compute)["square"].tolist() == (rows**2).tolist()
    return computed


def test_a_window_is_summarised_once_for_each_base_context_and_end(memo):
    random = np.random.default_rng(0)
    panel = panel_of(table({name: 20 + random.normal(size=150) for name in "ab"}), horizon=6)
    ends, rows = panel.lengths - 20, [40, 200, 128, 90]
    linear, naive = (
        Preprocessor.fit(panel, ends, Stages(base.fitted_to(panel, ends))) for base in (Stages().base, SeasonalNaive())
    )
    kinds = [
        (linear, ends),
        (linear, None),
        (linear, ends + 3),
        (naive, ends),
        (replace(linear, context_length=5), ends),
    ]
    kinds.append((linear.configured(None, 1, "lagged"), ends))
    with mock.patch.object(Preprocessor, "summarise", autospec=True, side_effect=Preprocessor.summarise) as summarise:
        for new in (rows[:2], rows[2:], []):
            for kind in kinds:
                asked = rows[:2] if new == rows[:2] else rows
                expected = Windows(panel, *kind).__getitems__(asked)
                summarise.reset_mock()
                torch.testing.assert_close(Windows(panel, *kind, memo).__getitems__(asked), expected, atol=0, rtol=0)
                assert sum(len(call.args[1].series) for call in summarise.call_args_list) == len(new)


def test_a_record_that_was_cut_short_is_computed_again(memo):
    assert squares(memo, [0, 3, 99]) == [0, 3, 99]
    with memo.file.open("r+b") as file:
        file.seek(3 * 12 + 4)
        file.write(bytes(2))
    assert squares(memo, [99, 3, 0, 4]) == [3, 4]


def test_a_value_is_computed_once_unless_it_cannot_be_kept(memo):
    compute = mock.Mock(return_value=[1, 2])
    assert [memo.of(key).value(compute) for key in "aab"] == [[1, 2]] * 3 and compute.call_count == 2
    os.truncate(memo.of("a").file, 5)
    assert memo.of("a").value(compute) == memo.of(lambda: 0).value(compute) == [1, 2] and compute.call_count == 4
    assert memo.of("c").value(lambda: lambda: 7)() == 7


def test_a_full_disk_only_costs_time(memo):
    with mock.patch.object(os, "pwrite", side_effect=OSError):
        assert squares(memo, [1]) == squares(memo, [1]) == [1]


def test_the_folder_stays_within_its_limit(memo, monkeypatch):
    monkeypatch.setattr(module, "_MOST_BYTES", 4000)
    for key in range(6):
        squares(memo.of(key), [1])
    memo.of("large").value(lambda: bytes(2500))
    assert sum(file.stat().st_size for file in memo.file.parent.iterdir()) == 3 * 1200
    assert squares(memo.of(5), [1]) == []
