"""The network against the upstream class, and its explanations."""

import numpy as np
import pytest
import safetensors.torch
import torch
from panels import every_kind, fit_preprocessor, hard_series, panel_of, table
from pytorch_forecasting import TemporalFusionTransformer

from tftexp.errors import InputError
from tftexp.forecast.features.batches import Windows
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.models.network import masked_mean, pinball
from tftexp.forecast.models.partwise import loss_in_parts
from tftexp.forecast.models.registry import load_model
from tftexp.forecast.models.tft import FAMILY, TFTConfig
from tftexp.forecast.models.tft.arguments import upstream_input
from tftexp.forecast.models.tft.network import upstream_arguments


def new_model(panel, **settings):
    torch.manual_seed(0)
    return FAMILY.new_model(
        TFTConfig(**{"dropout": 0.0} | settings), fit_preprocessor(panel, np.maximum(panel.lengths - 6, 1))
    )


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
def test_saved_weights_give_the_same_output_and_gradients_in_the_upstream_class(panel, tmp_path, settings):
    model = new_model(panel, **settings)
    model.save(tmp_path / "model")
    arguments = upstream_arguments(model.config, model.network.spec)
    upstream = TemporalFusionTransformer(**arguments, output_transformer=lambda output: output["prediction"])
    upstream.load_state_dict(safetensors.torch.load_file(tmp_path / "model" / "weights.safetensors"))

    batch = Windows(panel, model.preprocessor, panel.lengths).__getitems__([2, 50, 200, 400])
    outputs = [network(upstream_input(batch)).prediction for network in (model.network.tft, upstream)]
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)
    for output in outputs:
        masked_mean(
            pinball(output, batch.target, torch.tensor(model.network.spec.levels)).mean(dim=-1), batch
        ).backward()
    # A step of gradient descent compares the gradients under their upstream names, however they are stored.
    for network in (model.network, upstream):
        torch.optim.SGD(network.parameters(), lr=1).step()
    torch.testing.assert_close(model.network.state_dict(), upstream.state_dict(), atol=1e-5, rtol=0)
    assert (model.network.tft.packing is not None) == model.config.fused


def test_a_constant_series_is_forecast_as_its_constant():
    panel = panel_of(table(hard_series()))
    last = dict(zip(panel.labels, new_model(panel).predict(*at_the_end(panel)).quantiles, strict=True))
    assert last["constant"] == pytest.approx(7, rel=1e-4)
    assert (last["zeros"] == 0).all()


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


@pytest.mark.parametrize("settings", [{}, {"hidden_size": 8, "lstm_layers": 2, "attention_head_size": 3}])
def test_a_model_that_is_loaded_only_to_forecast_gives_the_same_numbers(panel, tmp_path, settings):
    model = new_model(panel, **settings)
    with torch.no_grad():
        model.network.tft.flat.add_(0.1 * torch.randn_like(model.network.tft.flat))
    model.save(tmp_path / "model")
    frozen = load_model(tmp_path / "model", LoadOptions(forecast_only=True))
    assert type(frozen.network).__name__ == "FrozenTFT"
    np.testing.assert_allclose(*(one.predict(*at_the_end(panel)).quantiles for one in (frozen, model)), 1e-6, 1e-6)


@pytest.mark.parametrize("fused", [True, False])
def test_a_batch_in_uneven_parts_has_the_loss_and_the_gradient_of_the_whole(fused):
    panel = panel_of(table({"a": np.random.default_rng(0).normal(size=200)}), horizon=6)
    model = new_model(panel, fused=fused, dropout=0.0)
    network, batch = model.network, Windows(panel, model.preprocessor, panel.lengths).__getitems__(range(100, 111))
    weights, found = list(network.parameters()), []
    for loss in (network.loss(batch), loss_in_parts(network.loss, weights, batch, 3)):
        found.append((loss, *torch.autograd.grad(3 * loss, weights, allow_unused=True)))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_a_long_horizon_gives_the_same_output_and_gradient_without_attention_weights():
    panel = panel_of(table({"a": np.random.default_rng(0).normal(size=900)}), horizon=240)
    model = new_model(panel)
    batch, found = Windows(panel, model.preprocessor, panel.lengths).__getitems__([300, 400]), []
    for output in (model.network.forecast(batch), model.network.with_attention(batch).prediction):
        found.append((output, *torch.autograd.grad(output.square().sum(), model.network.tft.flat)))
    assert model.network.tft(upstream_input(batch)).encoder_attention.numel() == 0
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)
    assert model.batch_size(with_attention=True) < model.batch_size() <= 128
    assert model.explain(*at_the_end(panel)).attention.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["output_layer.bias", "lstm_decoder.weight_hh_l0", "pos_wise_ff.fc2.weight"])
def test_saved_weights_of_another_shape_are_refused_before_compiled_code_reads_them(panel, tmp_path, name):
    new_model(panel).save(tmp_path / "model")
    weights = safetensors.torch.load((file := tmp_path / "model" / "weights.safetensors").read_bytes())
    file.write_bytes(safetensors.torch.save(weights | {name: weights[name][:1]}))
    with pytest.raises(InputError, match=f"{name} has the shape"):
        load_model(tmp_path / "model", LoadOptions(forecast_only=True))
