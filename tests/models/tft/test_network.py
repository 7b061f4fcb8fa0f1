"""The network against the stock class, and the saved model."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from panels import every_kind, hard_series, panel_of, table, weekly
from pytorch_forecasting import TemporalFusionTransformer

from tftexp import InputError
from tftexp.features.preprocessor import Preprocessor
from tftexp.features.windows import Windows
from tftexp.models.config import ModelConfig
from tftexp.models.lightning_module import quantile_loss
from tftexp.models.neural import Model
from tftexp.models.tft.network import upstream_arguments, upstream_input


def new_model(panel, **settings):
    torch.manual_seed(0)
    return Model.new(ModelConfig(**settings), Preprocessor.fit(panel, np.maximum(panel.lengths - 6, 1), None))


def at_the_end(panel):
    return panel, np.arange(len(panel)), panel.lengths


@pytest.fixture(scope="module")
def panel():
    frame, roles = every_kind()
    return panel_of(frame, **roles)


@pytest.mark.filterwarnings("ignore:Attribute")
@pytest.mark.parametrize(
    "settings", [{}, {"fused": False}, {"hidden_size": 6, "lstm_layers": 2, "attention_head_size": 3}]
)
def test_saved_weights_give_the_same_output_and_gradients_in_the_stock_class(panel, tmp_path, settings):
    model = new_model(panel, **settings)
    model.save(tmp_path / "model")
    arguments = upstream_arguments(model.config, model.encoding)
    stock = TemporalFusionTransformer(**arguments, output_transformer=lambda output: output["prediction"])
    stock.load_state_dict(safetensors.torch.load_file(tmp_path / "model" / "weights.safetensors"))

    batch = Windows(panel, model.encoding, panel.lengths).__getitems__([2, 50, 200, 400])
    outputs = [network(upstream_input(batch)).prediction for network in (model.network, stock)]
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)
    for output in outputs:
        quantile_loss(output, batch, torch.tensor(model.quantiles)).backward()
    # A step of gradient descent compares the gradients under their stock names, however they are stored.
    for network in (model.network, stock):
        torch.optim.SGD(network.parameters(), lr=1).step()
    torch.testing.assert_close(model.network.state_dict(), stock.state_dict(), atol=1e-5, rtol=0)
    assert (model.network.packing is not None) == model.config.fused


def test_a_moved_model_forecasts_the_same(panel, tmp_path):
    model = new_model(panel, dropout=0.3)
    model.save(tmp_path / "model")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert sorted(path.name for path in moved.iterdir()) == ["model.json", "weights.safetensors"]
    assert np.array_equal(Model.load(moved).predict(*at_the_end(panel)), model.predict(*at_the_end(panel)))


def test_a_newer_or_damaged_model_is_refused(panel, tmp_path):
    folder = tmp_path / "model"
    new_model(panel).save(folder)
    (folder / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="not a whole tftexp model"):
        Model.load(folder)
    content = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(content | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade tftexp"):
        Model.load(folder)


def test_hard_series_get_finite_ordered_forecasts_from_every_origin():
    panel = panel_of(table(hard_series()))
    model = new_model(panel)
    series = np.repeat(np.arange(len(panel)), panel.lengths)
    forecast = model.predict(panel, series, np.concatenate([np.arange(1, n + 1) for n in panel.lengths]))
    assert np.isfinite(forecast).all()
    assert (np.diff(forecast) >= 0).all()
    last = dict(zip(panel.labels, model.predict(*at_the_end(panel)), strict=True))
    assert last["constant"] == pytest.approx(7, rel=1e-4)
    assert (last["zeros"] == 0).all()


@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_a_forecast_is_in_the_units_of_its_series(factor):
    frame = weekly()
    panel, scaled = panel_of(frame), panel_of(frame.assign(sales=factor * frame["sales"]))
    model = new_model(panel)
    assert model.predict(*at_the_end(scaled)) / factor == pytest.approx(model.predict(*at_the_end(panel)), rel=1e-5)


def test_explanations_use_the_column_names_and_add_up_to_one(panel):
    explanation = new_model(panel).explain(panel, np.arange(4), panel.lengths - 6)
    assert {"area", "region", "shop"} <= set(explanation.static)
    assert {"sales", "visits", "visits, missing", "sky", "promo.depth"} <= set(explanation.past)
    assert {"promo.depth", "price", "event", "day of week"} <= set(explanation.future)
    assert not {"sales", "visits", "sky"} & set(explanation.future)
    for weights in (explanation.static, explanation.past, explanation.future):
        assert sum(weights.values()) == pytest.approx(1)
    assert explanation.attention.shape == (14,)
    assert explanation.attention.sum() == pytest.approx(1)
