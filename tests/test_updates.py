"""The compiled M-step and gradient against NumPy and finite differences."""

import numpy as np
import pytest
from helpers import assert_near, components, random_mixture

from emcore import reference
from emcore.em.climb import Climb
from emcore.execute.memory import MemoryRows
from emcore.families.covariance import FULL, STRUCTURES
from emcore.families.gaussian import Gaussian
from emcore.models.mixture import Mixture, MixtureParams

pytestmark = pytest.mark.usefixtures("level")


def climb_from(X, parameters, kind, **family):
    model = Mixture(Gaussian(STRUCTURES[kind]).using(**family))
    return Climb(model, MemoryRows(X), MixtureParams(*components(parameters, kind)), True)


@pytest.mark.parametrize("d", [1, 2, 7, 45])
def test_m_step(kind, d):
    X, parameters = random_mixture(900, d, 3, kind)
    weights, found = climb_from(X, parameters, kind, ridge=0.01, n_threads=2).point.updated
    expected = reference.fit(X, parameters, kind, 1, reg_covar=0.01)
    for actual, wanted in zip((weights, found.means, found.covariances), expected, strict=True):
        assert_near(actual, wanted, 1e-12)
    inverse = np.linalg.inv(expected[2]) if kind in ("full", "tied") else 1 / expected[2]
    assert_near(found.structure.square(found.factors), inverse, 1e-11)


@pytest.mark.parametrize("d", [1, 3, 45])
def test_gradient(kind, d):
    X, parameters = random_mixture(900, d, 3, kind)
    climb = climb_from(X, parameters, kind, n_threads=2)
    point, rng = climb.point, np.random.default_rng(0)
    for _ in range(3):
        _, other = random_mixture(1, d, 3, kind, seed=rng.integers(1, 100))
        direction = np.concatenate([rng.normal(size=3), other[1], other[2]], axis=None)
        up, down = (
            climb.visit(climb.model.unflatten(point.vector + h * direction, point.params)).objective
            for h in (1e-6, -1e-6)
        )
        assert point.slope(direction) == pytest.approx((up - down) / 2e-6, rel=1e-5)


def test_the_floor_raises_only_what_falls_short():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    unit = np.outer([1, 10, 100], [1, 10, 100])

    def matrix(*values):
        return (rotation * values) @ rotation.T * unit

    given = np.array([matrix(0, 0.5, 7), matrix(2.1, 2.2, 2.3), matrix(30, 40, 50)])
    covariances, factors, floored = FULL.factorize(given, np.array([1.0, 100.0, 10_000.0]))
    np.testing.assert_allclose(covariances, [matrix(1, 1, 7), given[1], given[2]], rtol=1e-10)
    np.testing.assert_allclose(FULL.square(factors), np.linalg.inv(covariances), rtol=1e-10)
    assert floored.tolist() == [2, 0, 0]
