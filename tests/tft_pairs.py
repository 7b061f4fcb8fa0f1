"""An upstream TFT beside its fused copy, and batches for them."""

import copy

import torch
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from pytorch_forecasting import MultiLoss, QuantileLoss

from tftexp.forecast.models.tft.fused.model import FusableTFT

ROLES = ("static", "known", "past")
OUTPUTS = ("encoder_attention", "decoder_attention", "static_variables", "encoder_variables", "decoder_variables")
CODES = 5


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
