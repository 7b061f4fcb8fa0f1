import contextlib
import copy
import io
import runpy
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from pytorch_forecasting import MultiLoss, QuantileLoss, TemporalFusionTransformer
from torch import nn
from torch.utils.data import DataLoader

from tftexp import torch_internals
from tftexp.forecast.models.tft.fused import blocks, continuous, replay, tape
from tftexp.forecast.models.tft.fused.model import FusableTFT
from tftexp.forecast.models.tft.fused.replay import StepCache
from tftexp.forecast.models.tft.fused.tape import Tape

pytestmark = pytest.mark.filterwarnings("ignore:Attribute .* is an instance of `nn.Module`")

ROLES = ("static", "known", "past")
OUTPUTS = ("encoder_attention", "decoder_attention", "static_variables", "encoder_variables", "decoder_variables")
CODES = 5


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """These tensors are tiny, and on a busy machine a second thread only makes each operation wait."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Unscaled(FusableTFT):
    def transform_output(self, prediction, target_scale):
        return prediction


def arguments(reals=ROLES, categoricals=ROLES, widths=(3, 2, 4), group=False, targets=1, **options):
    """A model's arguments, from the role of each column."""
    reals = {f"x{index}": role for index, role in enumerate(reals)}
    categoricals = {f"c{index}": role for index, role in enumerate(categoricals)}
    found = {
        "x_reals": list(reals),
        "x_categoricals": list(categoricals),
        "embedding_paddings": list(categoricals)[::2],
    }
    found["embedding_sizes"] = {name: (CODES, width) for name, width in zip(categoricals, widths, strict=False)}
    if group:
        categoricals["days"], found["embedding_sizes"]["days"] = "known", (CODES, 3)
        found["categorical_groups"] = {"days": ["easter", "new_year"]}
        found["x_categoricals"] += ["easter", "new_year"]
    for kind, roles in (("reals", reals), ("categoricals", categoricals)):
        found[f"static_{kind}"] = [name for name, role in roles.items() if role == "static"]
        found[f"time_varying_{kind}_encoder"] = [name for name, role in roles.items() if role != "static"]
        found[f"time_varying_{kind}_decoder"] = [name for name, role in roles.items() if role == "known"]
    if targets > 1:
        found |= {"loss": MultiLoss([QuantileLoss() for _ in range(targets)]), "output_size": [7] * targets}
    return found | {"hidden_size": 8, "hidden_continuous_size": 4, "attention_head_size": 2, "dropout": 0.0} | options


def pair(seed=0, **options):
    """An upstream model and its fused copy. Biases and norms get noise, since their initial values hide mistakes."""
    torch.manual_seed(seed)
    upstream = Unscaled(**arguments(**options))
    with torch.no_grad():
        for parameter in upstream.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    fused = copy.deepcopy(upstream).fuse()
    assert [name for name, _ in fused.named_parameters()] == ["flat"]
    return upstream, fused


def batch(model, lengths=((5, 3), (2, 3), (4, 1))):
    x = {"target_scale": None}
    for side, sizes in zip(("encoder", "decoder"), torch.tensor(lengths).T, strict=True):
        shape = len(sizes), int(sizes.max())
        x[f"{side}_lengths"] = sizes
        x[f"{side}_cont"] = torch.randn(*shape, len(model.hparams.x_reals))
        x[f"{side}_cat"] = torch.randint(CODES, (*shape, len(model.hparams.x_categoricals)))
    return x


def outputs_and_gradients(model, x):
    output = model(x)
    prediction = torch.cat(output.prediction, dim=-1) if isinstance(output.prediction, list) else output.prediction
    model.zero_grad()
    (prediction * torch.arange(prediction.numel()).view(prediction.shape).cos()).mean().backward()
    if model.packing is None:
        named = model.named_parameters(remove_duplicate=False)
        gradients = {name: torch.zeros_like(one) if one.grad is None else one.grad for name, one in named}
    else:
        gradients = model.packing.unpack(model.flat.grad)
    return {"prediction": prediction, **{name: output[name] for name in OUTPUTS}, **gradients}


def assert_same(upstream, fused, x):
    torch.testing.assert_close(
        outputs_and_gradients(fused, x), outputs_and_gradients(upstream, x), atol=1e-5, rtol=1e-5
    )


def models(least_width):
    return st.fixed_dictionaries(
        {
            "seed": st.integers(0, 1000),
            "reals": st.lists(st.sampled_from(ROLES), max_size=6),
            "categoricals": st.lists(st.sampled_from(ROLES), max_size=4),
            "widths": st.lists(st.integers(least_width, 9), min_size=4, max_size=4),
            "group": st.booleans(),
            "targets": st.integers(1, 2),
            "hidden_size": st.integers(max(3, least_width), 12),
            "hidden_continuous_size": st.integers(least_width, 12),
            "attention_head_size": st.integers(1, 3),
            "lstm_layers": st.integers(1, 2),
            "causal_attention": st.booleans(),
            "mask_bias": st.sampled_from([-1e9, -float("inf"), -1e4, -2.0]),
        }
    )


LENGTHS = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4)), min_size=1, max_size=5)
QUICK = settings(
    max_examples=30,
    derandomize=True,
    phases=[Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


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


@pytest.mark.filterwarnings("error:The training step cannot be played back")
@pytest.mark.parametrize("has_instructions", {False, torch_internals.cpu_has_bfloat16()})
def test_gradients_in_bfloat16_stay_close_over_many_positions_and_are_played_back(monkeypatch, has_instructions):
    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: has_instructions)
    upstream, fused = pair(reals=ROLES * 3)
    x = batch(upstream, ((5, 3), (2, 3), (4, 1)) * 200)

    def gradient(mixed):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            prediction = fused(x).prediction
        return torch.autograd.grad(prediction.float().sum(), fused.flat)[0]

    with fused.train().fitting(compact=False):
        plain, _, played, exact = map(gradient, (True, True, True, False))
    assert torch.equal(plain, played) and (plain - exact).norm() < 0.03 * exact.norm()


@pytest.mark.filterwarnings("error:The training step cannot be played back")
def test_the_variables_networks_give_the_upstream_function_in_pieces_also_when_played_back(monkeypatch):
    upstream, fused = pair()
    monkeypatch.setattr(continuous, "_PIECE", 1)
    with fused.fitting(compact=False), mock.patch.object(continuous, "mix", side_effect=continuous.mix) as mix:
        for _ in range(3):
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


@pytest.mark.slow
@settings(QUICK, max_examples=12)
@given(models(least_width=1), LENGTHS)
@pytest.mark.filterwarnings("error:The training step cannot be played back")
def test_a_played_back_step_gives_the_same_bits(options, lengths):
    _, fused = pair(dropout=0.1, **options)
    played = copy.deepcopy(fused)
    with played.fitting(compact=False), mock.patch.object(Tape, "play", autospec=True, side_effect=Tape.play) as play:
        for turn, x in enumerate([batch(fused, lengths), batch(fused), *(batch(fused, lengths[::i]) for i in (1, -1))]):
            found = []
            for model in (fused, played):
                torch.manual_seed(turn)
                play.reset_mock()
                found.append(outputs_and_gradients(model, x))
                model.flat.data -= 0.1 * model.flat.grad.sign()
            torch.testing.assert_close(*found, atol=0, rtol=0)
        assert play.call_count == 2, "the last step must have been one forward and one backward pass of a recording"


def test_a_model_trains_unrecorded_if_torch_has_moved_its_dispatch_mode(monkeypatch):
    upstream, fused = pair()
    monkeypatch.delattr("torch.utils._python_dispatch.TorchDispatchMode")
    for module in (torch_internals, tape):
        runpy.run_path(module.__file__)  # Importing them, as loading a saved model does, must still work.
    with fused.fitting(compact=False), pytest.warns(UserWarning, match="cannot be played back"):
        for _ in range(3):
            assert_same(upstream, fused, batch(upstream))


@pytest.mark.filterwarnings(
    "ignore:Anomaly Detection", "ignore:Error detected", "error:The training step cannot be played back"
)
def test_anomaly_detection_sees_the_operations_of_every_step():
    _, fused = pair()
    with fused.fitting(compact=False), torch.autograd.detect_anomaly():
        for _ in range(2):
            outputs_and_gradients(fused, x := batch(fused))
        with pytest.raises(RuntimeError, match=r"Function '(?!_Played).*' returned nan"):
            outputs_and_gradients(fused, x | {"encoder_cont": x["encoder_cont"] * torch.nan})


def test_a_backward_pass_whose_recording_was_overwritten_is_refused():
    _, fused = pair()
    with fused.fitting(compact=False):
        _, first, _ = (fused(batch(fused)) for _ in range(3))
        with pytest.raises(RuntimeError, match="later forward pass"):
            first.prediction.sum().backward()


def test_what_cannot_be_played_back_is_computed_as_usual():
    replays, flat = StepCache(cuda_graphs=False), torch.ones(2, requires_grad=True)

    def reads_a_value(weights, x):
        return (weights * float(x.sum()),)

    replays.get(reads_a_value, flat, [torch.ones(3)], activations=2)
    with pytest.warns(UserWarning, match="cannot be played back"):
        assert replays.get(reads_a_value, flat, [torch.ones(3)], activations=2) is reads_a_value
    zeros = torch.zeros(3)
    assert replays.get(reads_a_value, flat, [zeros], activations=2)(flat, zeros)[0].tolist() == [0, 0]


@pytest.mark.parametrize("stale", [False, True])
def test_a_cuda_graph_is_used_only_if_it_reproduces_the_plain_step(monkeypatch, stale):
    def capture(function, samples):
        return (lambda weights, x: function(weights, samples[1])) if stale else function

    def step(weights, x):
        return (weights * x,)

    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    flat, x = torch.ones(3, requires_grad=True), torch.arange(3.0)
    with pytest.raises(AssertionError, match="not close") if stale else contextlib.nullcontext():
        assert replay._graphed(step, flat, [x])(flat, x + 1)[0].tolist() == [1, 2, 3]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:The training step cannot be played back")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_compute_the_same_step():
    fused = pair()[1].cuda()
    graphed = copy.deepcopy(fused)
    with graphed.fitting(compact=False, cuda_graphs=True), torch.device("cuda"):
        for x in (batch(fused) for _ in range(3)):
            torch.testing.assert_close(outputs_and_gradients(graphed, x), outputs_and_gradients(fused, x))
