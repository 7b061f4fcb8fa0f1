import numpy as np
import pytest

from tftexp.forecast.base.effects import Covariate, Curve
from tftexp.forecast.base.overlaps import map_overlapping

KNOTS = [-1.0, 0.0, 2.0]
CURVES = [
    Curve(values=[1.0, 0.0, 3.0], slope=0.5),
    Curve(shift=2, values=[0.0, 1.0, 0.5]),
    Curve(shift=-5, slope=1.0),
    Curve(average=6, values=[2.0, 1.0, 4.0]),
    Curve(wave=2, values=[1.0, 2.0, 0.0]),
]


@pytest.mark.parametrize("seed", range(20))
def test_sharing_changes_no_bit_and_saves_most_of_the_work(seed):
    random, read = np.random.default_rng(seed), []
    curves = [curve for curve in CURVES if random.random() < 0.6]
    covariate = Covariate("known_real", 0, KNOTS, curves=curves)
    rows = random.integers(600, size=(60, 1)) + np.arange(150)
    values, known, shareable = random.normal(size=750)[rows], np.ones(rows.shape, bool), random.random(60) > 0.1
    values[~shareable, :40], known[~shareable, -30:] = 0.5, False

    def effect(*arrays):
        read.append(arrays[0].size)
        return covariate.effect(7, *arrays)

    arrays = values, known, rows % 7
    found = map_overlapping(effect, *arrays, starts=rows[:, 0], shareable=shareable, reach=covariate.reach)
    np.testing.assert_array_equal(found, covariate.effect(7, *arrays))
    assert sum(read) < values.size / 2


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 24, 50])
def test_an_averaging_curve_reads_the_mean_of_the_last_steps(count):
    values = np.random.default_rng(0).normal(size=(2, 30))
    covariate = Covariate("known_real", 0, KNOTS, curves=[Curve(average=count)])
    ((_, read),) = covariate.inputs(values, np.ones(values.shape, bool))
    steps = (np.arange(30)[:, None] - np.arange(count)).clip(0)
    np.testing.assert_allclose(read, values[:, steps].mean(axis=-1))
