import contextlib
import copy
import io
from unittest import mock

import pytest
import torch
from hypothesis import given
from lightning.pytorch import Trainer
from pytorch_forecasting import TemporalFusionTransformer
from tft_pairs import (
    LENGTHS,
    QUICK,
    ROLES,
    Unscaled,
    arguments,
    assert_same,
    batch,
    models,
    outputs_and_gradients,
    pair,
)
from torch import nn
from torch.utils.data import DataLoader

from tftexp import torch_internals
from tftexp.forecast.models.tft.fused import blocks, continuous, graphs
from tftexp.forecast.models.tft.native.passes import CompiledLayers

pytestmark = pytest.mark.filterwarnings("ignore:Attribute .* is an instance of `nn.Module`")


@pytest.fixture(autouse=True)
def _as_tensor_operations(monkeypatch):
    monkeypatch.setattr(CompiledLayers, "suits", lambda *_: False)


@pytest.mark.slow
@QUICK
@given(models(least_width=1), LENGTHS)
def test_any_model_computes_the_upstream_function(options, lengths):
    """In double precision, since a norm over two nearly equal numbers magnifies the rounding of either model."""
    upstream, fused = (model.double() for model in pair(**options))
    torch.set_default_dtype(torch.float64)  # For the zeros that stand in for an empty selection in the upstream model.
    try:
        assert_same(upstream, fused, batch(upstream, lengths))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("seed", range(6))
def test_the_fused_model_matches_upstream_in_single_precision(seed):
    sizes = {"hidden_size": (16, 32)[seed % 2], "hidden_continuous_size": (8, 16, 24)[seed % 3]}
    upstream, fused = pair(seed, reals=ROLES * 3, widths=(6, 5, 4), group=seed > 3, lstm_layers=1 + seed % 2, **sizes)
    assert_same(upstream, fused, batch(upstream, [(24, 6), (12, 6), (1, 2), (17, 1)]))


def test_dropout_acts_where_the_upstream_model_has_it(monkeypatch):
    upstream, fused = pair(reals=ROLES * 2, dropout=0.3)
    monkeypatch.setattr(nn.Dropout, "forward", lambda self, x: x + self.p * x.sin())
    monkeypatch.setattr(blocks, "dropout", lambda x, rate: x + rate * x.sin())
    assert_same(upstream, fused, batch(upstream))


def test_dropout_follows_the_global_seed_and_stops_in_evaluation():
    upstream, fused = pair(dropout=0.3, lstm_layers=2)
    x, predictions = batch(upstream), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        predictions.append(fused(x).prediction)
    assert torch.equal(predictions[0], predictions[1])
    assert not torch.equal(predictions[0], predictions[2])
    assert_same(upstream.eval(), fused.eval(), x)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.75])
def test_dropout_drops_units_independently_at_its_rate(rate):
    torch.manual_seed(0)
    output = blocks.dropout(torch.ones(100_001, 4), rate)
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert (output == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.015 * rate**0.5)
    torch.testing.assert_close(output.T.corrcoef(), torch.eye(4), atol=0.015, rtol=0)


def test_weights_convert_both_ways():
    upstream, fused = pair(group=True)
    assert list(fused.state_dict()) == list(upstream.state_dict())
    torch.save(fused.state_dict(), file := io.BytesIO())
    file.seek(0)
    plain = TemporalFusionTransformer(**arguments(group=True))
    plain.load_state_dict(torch.load(file))
    torch.testing.assert_close(plain.state_dict(), upstream.state_dict(), atol=0, rtol=0)

    other, _ = pair(seed=1, group=True)
    nn.ModuleDict({"inner": fused}).load_state_dict(nn.ModuleDict({"inner": other}).state_dict())
    assert_same(other, fused, batch(other))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(workers|ModelCheckpoint|ReduceLROnPlateau|val_dataloader|srun|LeafSpec)")
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_either_model_trains_on_from_a_checkpoint_of_the_other(optimizer):
    # Rounding noise is all the gradient of the keys' bias, and Adam's default epsilon would blow it up to whole steps.
    options = {"adam": {"eps": 1e-3}, "sgd": {"momentum": 0.9}}[optimizer]
    models = pair(optimizer=optimizer, optimizer_params=options, learning_rate=0.01)
    x = batch(models[0]) | {"decoder_target": torch.randn(3, 3)}
    loader = DataLoader([(x, (x["decoder_target"], None))], batch_size=None)

    def train(model, epochs, start=None):
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, gradient_clip_val=0.5, **quiet)
        trainer.fit(model := copy.deepcopy(model), loader, ckpt_path=start, weights_only=False)
        trainer.save_checkpoint("last.ckpt")
        return model.state_dict()

    upstream, fused = models
    straight = train(fused, 3)
    for first, then, tolerance in ((fused, fused, 0), (fused, upstream, 1e-5), (upstream, fused, 1e-5)):
        train(first, 2)
        torch.testing.assert_close(train(then, 3, "last.ckpt"), straight, atol=tolerance, rtol=0)
    loaded = TemporalFusionTransformer.load_from_checkpoint("last.ckpt")
    torch.testing.assert_close(loaded.state_dict(), straight, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["AdamW", "Adadelta", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop"])
def test_the_state_of_each_covered_optimiser_survives_a_checkpoint(name):
    upstream, fused = pair(reals=["known"], categoricals=[], optimizer=name)
    first, second, plain = (getattr(torch.optim, name)(model.parameters()) for model in (fused, fused, upstream))
    fused.flat.grad = torch.randn_like(fused.flat)
    first.step()
    plain.load_state_dict(fused.packing.unpack_optimizer(first.state_dict()))
    second.load_state_dict(fused.packing.pack_optimizer(plain.state_dict()))
    torch.testing.assert_close(second.state_dict()["state"], first.state_dict()["state"], atol=0, rtol=0)


def test_weights_of_another_model_are_refused_by_name():
    _, fused = pair()
    with pytest.raises(RuntimeError, match=r"size mismatch for prescalers\.x0\.weight"):
        fused.load_state_dict(pair(hidden_continuous_size=5)[0].state_dict())
    with pytest.raises(RuntimeError, match=r"Unexpected key.*lstm_encoder\.weight_ih_l1"):
        fused.load_state_dict(pair(lstm_layers=2)[0].state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*lstm_encoder\.weight_ih_l1"):
        pair(lstm_layers=2)[1].load_state_dict(fused.state_dict())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"share_single_variable_networks": True}, "shared"),
        ({"hidden_continuous_sizes": {"x1": 7}}, "different widths"),
        ({"monotone_constraints": {"x1": 1}}, "monotone"),
        ({"dataset_parameters": {"min_encoder_length": 0, "target": "y"}}, "no history"),
        ({"optimizer": "Adafactor"}, "optimiser"),
        ({"optimizer": torch.optim.Adafactor}, "optimiser"),
        ({"log_interval": 10}, "logging"),
    ],
)
def test_an_unsupported_model_says_why_and_stays_unfused(options, reason):
    model = Unscaled(**arguments(**options))
    assert reason in model.unsupported_reason()
    assert model.fuse().packing is None
    assert model(batch(model)).prediction.shape == (3, 3, 7)


def test_a_step_reads_no_value_on_the_host():
    """Tensors on the meta device have no values. tests/cuda checks placement, which this device mostly does not."""
    _, fused = pair(group=True, dropout=0.1, lstm_layers=2)
    x = {name: None if value is None else value.to("meta") for name, value in batch(fused).items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # It does not know that device.
        fused.to("meta")(x).prediction.sum().backward()
    assert fused.flat.grad.is_meta


def test_mixed_precision_stays_close():
    upstream, fused = pair(reals=ROLES * 3)
    x = batch(upstream)
    with torch.autocast("cpu", torch.bfloat16):
        prediction = fused(x).prediction
    prediction.sum().backward()
    assert fused.flat.grad.isfinite().all()
    torch.testing.assert_close(prediction.float(), upstream(x).prediction, atol=0.1, rtol=0)


@pytest.mark.parametrize("has_instructions", {False, torch_internals.cpu_has_bfloat16()})
def test_gradients_in_bfloat16_stay_close_over_many_positions(monkeypatch, has_instructions):
    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: has_instructions)
    upstream, fused = pair(reals=ROLES * 3)
    x = batch(upstream, ((5, 3), (2, 3), (4, 1)) * 200)

    def gradient(mixed):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            prediction = fused(x).prediction
        return torch.autograd.grad(prediction.float().sum(), fused.flat)[0]

    mixed, exact = map(gradient, (True, False))
    assert 0 < (mixed - exact).norm() < 0.03 * exact.norm()


def test_the_variables_networks_give_the_upstream_function_in_pieces(monkeypatch):
    upstream, fused = pair()
    monkeypatch.setattr(continuous, "_PIECE", 1)
    with mock.patch.object(continuous, "mix", side_effect=continuous.mix) as mix:
        assert_same(upstream, fused, batch(upstream, [(50, 3), (37, 2)] * 9))
    assert {call.args[1].shape[-1] for call in mix.call_args_list} >= {256, 18 * 50 % 256}


def test_the_lstm_gives_the_same_in_pieces(monkeypatch):
    upstream, fused = pair(reals=ROLES)
    x, results = batch(upstream), []
    for piece in (1 << 30, 1):
        monkeypatch.setattr(blocks, "_LSTM_PIECE", piece)
        prediction = fused(x).prediction
        results.append([prediction, *torch.autograd.grad(prediction.square().sum(), fused.flat)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("stale", [False, True])
def test_a_cuda_graph_is_used_only_if_it_reproduces_the_plain_step(monkeypatch, stale):
    def capture(function, samples):
        return (lambda weights, x: function(weights, samples[1])) if stale else function

    def step(weights, x):
        return (weights * x,)

    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    flat, x = torch.ones(3, requires_grad=True), torch.arange(3.0)
    with pytest.raises(AssertionError, match="not close") if stale else contextlib.nullcontext():
        assert graphs._graphed(step, flat, [x])(flat, x + 1)[0].tolist() == [1, 2, 3]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:The training step cannot be played back")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_compute_the_same_step():
    fused = pair()[1].cuda()
    graphed = copy.deepcopy(fused)
    with graphed.fitting(compact=False, cuda_graphs=True), torch.device("cuda"):
        for x in (batch(fused) for _ in range(3)):
            torch.testing.assert_close(outputs_and_gradients(graphed, x), outputs_and_gradients(fused, x))
