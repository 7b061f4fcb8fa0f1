import numpy as np
import pytest
from released.make import save_tiny_chronos2

from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.schema import BLOCKS, Schema
from tftexp.forecast.data.timeline import Timeline
from tftexp.forecast.evaluate.backtest import Backtest
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.models.registry import family_names
from tftexp.forecast.pipeline.backtest import baselines


@pytest.fixture(scope="session")
def make_panel():
    """Build a monthly panel from a dict of histories."""

    def make(histories, horizon, season=1, id_column="item"):
        schema = Schema(Timeline("month"), season, horizon, "month", [id_column], "sales")
        lengths = np.array([len(history) for history in histories.values()])
        target = np.concatenate([np.append(history, [np.nan] * horizon) for history in histories.values()])
        facts = {"source": "table", "first": "", "last": "", "missing_steps": 0, "missing_values": 0, "target_sum": 0}
        return Panel(
            schema,
            ids={id_column: list(histories)},
            offsets=np.append(0, np.cumsum(lengths + horizon)),
            lengths=lengths,
            starts=np.full(len(lengths), 600),
            target=target,
            **{block: np.zeros((len(lengths if "static" in block else target), 0)) for block in BLOCKS},
            facts=facts | {"series": len(lengths), "shortest": lengths.min(), "longest": lengths.max()},
        )

    return make


@pytest.fixture(scope="session")
def make_backtest():
    """Backtest a panel's last horizon. Each keyword is a model that misses the actuals by that much."""

    def make(panel, **misses):
        actuals = Actuals.cut(panel, np.arange(len(panel)), panel.lengths - panel.schema.horizon)
        spread = np.linspace(-1, 1, 9)
        forecasts = {
            name: Forecast((np.nan_to_num(actuals.values) + miss)[..., None] + spread) for name, miss in misses.items()
        }
        naive = {name: one.predict(panel, actuals.series, actuals.origins) for name, one in baselines(panel).items()}
        return Backtest(actuals, forecasts | naive)

    return make


@pytest.fixture(scope="session")
def tiny_chronos2(tmp_path_factory):
    """A folder with Chronos-2's architecture in miniature and random weights, so that no test downloads anything."""
    pytest.importorskip("chronos.chronos2")
    save_tiny_chronos2(folder := tmp_path_factory.mktemp("chronos2"))
    return folder


@pytest.fixture(scope="session")
def family_settings(tiny_chronos2):
    """For each family, the `model` settings that a test needs besides those of `panels.SMALL_MODELS`."""
    settings = {name: {"family": name} for name in family_names()}
    settings["chronos"]["pretrained"] = settings["chronos2"]["pretrained"] = str(tiny_chronos2)
    return settings
