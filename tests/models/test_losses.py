"""`model.loss`, and the checks on what a network returns."""

import pytest
import torch

import tftexp
from tftexp.forecast.evaluate.forecast import DECILES
from tftexp.forecast.models.losses import ConfiguredLoss


class Constant(tftexp.Network):
    def __init__(self, output):
        super().__init__(tftexp.NetworkSpec(1, 2, DECILES, (), ()))
        self.output = output

    def forecast(self, batch):
        return self.output


# The actual value is 100 + 10 * 2 in the first step. The second step, and the second window, are not observed.
BATCH = tftexp.Batch(
    reals=None,
    categoricals=None,
    base=torch.tensor([[100.0, 0.0], [0.0, 0.0]]).double(),
    scale=torch.tensor([[10.0], [0.0]]).double(),
    target=torch.tensor([[2.0, 0.0], [0.0, 0.0]]),
    observed=torch.tensor([[True, False], [False, False]]),
    rows=torch.arange(2),
)
PINBALL_BESIDES_THE_MEDIAN = 2 * (sum(DECILES) - 0.5)


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("torch.nn.MSELoss", PINBALL_BESIDES_THE_MEDIAN + 4),
        ("torch.nn.functional.l1_loss", PINBALL_BESIDES_THE_MEDIAN + 2),
        ("pytorch_forecasting.MAPE", PINBALL_BESIDES_THE_MEDIAN + 20 / 120),
        ("pytorch_forecasting.QuantileLoss", 2 * 2 * sum(DECILES)),
    ],
)
def test_a_loss_scores_the_observed_steps_with_their_true_zero(name, total):
    network = Constant(torch.zeros(2, 2, 9, requires_grad=True))
    loss = ConfiguredLoss({"_target_": name}, DECILES)(network, BATCH)
    assert loss.item() == pytest.approx(total / 9 / 4)
    loss.backward()
    assert (network.output.grad[0, 0] < 0).all() and network.output.grad.count_nonzero() == 9


@pytest.mark.parametrize("name", ["NormalDistributionLoss", "PoissonLoss"])
def test_a_loss_on_other_things_than_values_is_refused(name):
    with pytest.raises(tftexp.InputError, match="forecasts quantiles"):
        ConfiguredLoss({"_target_": f"pytorch_forecasting.{name}"}, DECILES)


def test_a_loss_that_averages_by_itself_is_refused():
    with pytest.raises(tftexp.InputError, match="one value for each element"):
        ConfiguredLoss({"_target_": "torch.dist"}, DECILES)(Constant(torch.zeros(2, 2, 9)), BATCH)


def test_a_forecast_of_the_wrong_shape_is_not_broadcast():
    with pytest.raises(ValueError, match=r"returned \[2, 2, 1\], but must return a tensor of shape \[2, 2, 9\]"):
        Constant(torch.zeros(2, 2, 1)).loss(BATCH)
