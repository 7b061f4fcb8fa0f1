import warnings
from unittest import mock

import psutil
import pytest
import torch
from hypothesis import given
from tft_pairs import CODES, LENGTHS, QUICK, ROLES, assert_same, batch, models, outputs_and_gradients, pair

from tftexp.forecast.models.tft import TFTConfig, TFTFamily
from tftexp.forecast.models.tft.fused.layers import Layers
from tftexp.forecast.models.tft.native import library, passes

pytestmark = [
    pytest.mark.filterwarnings("ignore:Attribute .* is an instance of `nn.Module`"),
    pytest.mark.skipif(not library.compiler(), reason="needs a C++ compiler"),
]
RAGGED = [(35, 19), (12, 6), (1, 2), (17, 1), (16, 17)] * 4
"""More windows than lanes, and more steps than a chunk."""


@pytest.fixture
def compiled_only():
    with mock.patch.object(Layers, "forward", side_effect=AssertionError("The tensor operations were used.")):
        yield


@pytest.mark.slow
@QUICK
@given(models(least_width=3), LENGTHS)
def test_any_model_computes_the_upstream_function(compiled_only, options, lengths):
    upstream, fused = pair(**options)
    x = batch(upstream, lengths)
    torch.testing.assert_close(*(outputs_and_gradients(one, x) for one in (fused, upstream)), atol=2e-4, rtol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["DEFAULT", "AVX2", "AVX512"])
def test_each_instruction_set_matches_upstream(compiled_only, monkeypatch, capability):
    has = torch.backends.cpu.get_cpu_capability()
    if capability not in ("DEFAULT", has) and has != "AVX512":
        pytest.skip("this CPU lacks it")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    for seed in range(4):
        sizes = {"hidden_size": (16, 23)[seed % 2], "hidden_continuous_size": (8, 16, 24)[seed % 3]}
        options = {"group": seed > 1, "lstm_layers": 1 + seed % 2, "causal_attention": seed < 3, **sizes}
        upstream, fused = pair(seed, reals=ROLES * 3, widths=(6, 1, 4), **options)
        assert_same(upstream, fused, batch(upstream, RAGGED))


def test_a_window_gives_the_same_bits_alone_and_on_any_number_of_threads(compiled_only):
    _, fused = pair()
    x = batch(fused, RAGGED)
    whole = outputs_and_gradients(fused, x)
    alone = fused({name: None if value is None else value[17:18] for name, value in x.items()}).prediction
    assert torch.equal(alone[0], whole["prediction"][17])
    with mock.patch.object(torch, "get_num_threads", return_value=3):
        torch.testing.assert_close(outputs_and_gradients(fused, x), whole, atol=0, rtol=0)


def test_dropout_spreads_the_outputs_as_the_upstream_model_does(compiled_only):
    upstream, fused = pair(dropout=0.3, lstm_layers=2)
    x = {name: None if one is None else one[[0] * 6000] for name, one in batch(upstream).items()}
    with torch.no_grad():
        found, expected = (model(x) for model in (fused, upstream))
    for name in ("prediction", "encoder_attention", "encoder_variables"):
        spread = expected[name].std(dim=0)
        assert ((found[name].mean(dim=0) - expected[name].mean(dim=0)).abs() < 0.1 * spread).all()
        assert (found[name].std(dim=0) / spread).mean() == pytest.approx(1, abs=0.03)
    assert_same(upstream.eval(), fused.eval(), batch(upstream))


def test_the_gradient_is_that_of_the_masks_that_the_seed_gave(compiled_only):
    _, fused = pair(reals=ROLES * 4, dropout=0.3, lstm_layers=2)
    x, start = batch(fused, RAGGED), fused.flat.detach().clone()

    def loss(flat, seed=1):
        torch.manual_seed(seed)
        fused.flat.data = flat
        return fused(x).prediction.double().square().mean()

    (gradient,) = torch.autograd.grad(loss(start), fused.flat)
    for part in torch.arange(len(start)).chunk(8):
        step = torch.zeros_like(start).index_copy(0, part, 0.01 * gradient[part] / gradient[part].norm())
        assert (loss(start + step) - loss(start - step)).item() / 2 == pytest.approx(float(step @ gradient), rel=0.01)
    assert loss(start) == loss(start) != loss(start, seed=2)


def test_backward_passes_may_come_in_any_order_and_twice(compiled_only):
    _, fused = pair(dropout=0.1)
    first, second = (fused(batch(fused)).prediction.sum() for _ in range(2))
    found = [torch.autograd.grad(one, fused.flat, retain_graph=True)[0] for one in (first, second, first)]
    assert torch.equal(found[0], found[2]) and not torch.equal(found[0], found[1])


def test_a_pass_that_is_dropped_frees_its_memory(compiled_only):
    _, fused = pair()
    x, sizes = batch(fused, [(200, 20)] * 16), []
    for _ in range(60):  # Each holds some 5 MB.
        fused(x)
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[9] < 50e6


@pytest.mark.parametrize("code", [-1, CODES])
def test_a_code_outside_its_table_is_refused(compiled_only, code):
    _, fused = pair()
    x = batch(fused)
    x["decoder_cat"][1, 1, 1] = code
    with pytest.raises(IndexError, match="embedding table"):
        fused(x)


def test_a_nan_reaches_only_its_own_window(compiled_only):
    _, fused = pair()
    x = batch(fused)
    x["encoder_cont"][1, 0, 2] = torch.nan
    assert fused(x).prediction.isnan().flatten(1).all(dim=1).tolist() == [False, True, False]


def test_what_it_cannot_take_goes_to_the_tensor_operations():
    _, fused = pair()
    x = batch(fused)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        fused(x | {"decoder_cont": x["decoder_cont"][..., :1]})
    x["encoder_cont"].requires_grad_()
    (gradient,) = torch.autograd.grad(fused(x).prediction.sum(), x["encoder_cont"])
    assert gradient.any()


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Error detected")
def test_anomaly_detection_sees_the_operations():
    _, fused = pair()
    x = batch(fused)
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"Function '[A-Z].*' returned nan"):
        outputs_and_gradients(fused, x | {"encoder_cont": x["encoder_cont"] * torch.nan})


@pytest.mark.parametrize("setting", [("CXX", "no-such-compiler"), ("CXX", "false"), ("XDG_CACHE_HOME", "/dev/null")])
def test_where_it_cannot_be_built_that_is_said_and_the_model_works(monkeypatch, tmp_path, setting):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(*setting)
    monkeypatch.setattr(passes, "library", library.library.__wrapped__)
    upstream, fused = pair()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same(upstream, fused, batch(upstream))
    said = [TFTFamily().prepare(TFTConfig()), *(str(one.message) for one in caught)]
    assert any(library.SLOWER in (one or "") for one in said)
    assert not list(tmp_path.rglob("*.so"))
