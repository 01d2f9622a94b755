"""Tied covariance structures, against a likelihood written in volumes, shapes and rotations."""

import numpy as np
import pytest
from family_cases import full, make
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from emcore import HMM, GaussianMixture, Mixture
from emcore import families as F

TIED = ["EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]


def two_unlike_clusters():
    """No structure fits them, so the gradient across each is large."""
    rng = np.random.default_rng(0)
    return np.vstack([rng.normal(size=(100, 3)) @ rng.normal(size=(3, 3)) + a for a in (0, 4)])


@pytest.mark.parametrize("name", TIED)
def test_errors_are_those_of_an_explicit_parametrisation(name):
    X = two_unlike_clusters()
    model = GaussianMixture(2, covariance_type=name, n_init=2, random_state=0).fit(X)
    matrices = full(model.covariances_, "diag" if name[2] == "I" else "full", 2, 3)
    axes = np.linalg.eigh(matrices if name[2] == "V" else matrices[[0, 0]])[1]
    axes = np.array([np.eye(3)] * 2) if name[2] == "I" else axes
    variances = (axes.swapaxes(1, 2) @ matrices @ axes).diagonal(0, 1, 2)
    sizes = [size * "IEV".index(letter) for letter, size in zip(name, (1, 2, 3), strict=True)]

    def params(x):
        weight, means, *parts = np.split(x, np.cumsum([1, 6, *sizes[:2]]))
        volume, shape, turn = (
            np.resize(part, (2, size)) for part, size in zip(parts, (1, 2, 3), strict=True)
        )
        own = variances * np.exp(volume + shape @ [[1, 0, -1], [0, 1, -1]])
        turned = Rotation.from_rotvec(turn).as_matrix() @ axes
        covariances = turned * own[:, None] @ turned.swapaxes(1, 2)
        return model.weights_ + weight * [1, -1], model.means_ + means.reshape(2, 3), covariances

    def log_likelihood(x):
        weights, means, covariances = params(x)
        offsets = X - means[:, None]
        squares = (offsets @ np.linalg.inv(covariances) * offsets).sum(axis=2)
        logs = np.log(weights) - (squares.T + np.linalg.slogdet(covariances)[1]) / 2
        return logsumexp(logs, axis=1).sum()

    steps = 1e-4 * np.eye(7 + sum(sizes))
    hessian = np.zeros(steps.shape)
    for i, j in zip(*np.triu_indices(len(steps)), strict=True):
        a, b = steps[i] + steps[j], steps[i] - steps[j]
        sums = [log_likelihood(c) + log_likelihood(-c) for c in (a, b)]
        hessian[i, j] = hessian[j, i] = (sums[0] - sums[1]) / 4e-8
    slopes = np.array([np.concatenate(params(a), axis=None) for a in steps])
    slopes = (slopes - np.concatenate(params(0 * steps[0]), axis=None)) / 1e-4
    expected = np.sqrt(np.abs((slopes * np.linalg.solve(-hessian, slopes)).sum(axis=0)))

    weights, means, spreads = model.standard_errors(X).standard_errors.values()
    spreads = full(spreads, "diag" if name[2] == "I" else "full", 2, 3)
    assert_allclose(np.concatenate([weights, means, spreads], axis=None), expected, 3e-3)


@pytest.mark.parametrize(
    "model", [Mixture(F.StudentT("VEV"), 2, fixed={"dofs": 5}), HMM(F.Gaussian("EVE"), 2)]
)
def test_other_models_of_tied_structure_agree_with_their_bootstrap(model):
    X = make("student" if model.fixed else "gaussian", n=600, d=2).X
    model.set_params(n_init=1, random_state=0).fit(X)
    one, other = (model.standard_errors(X, m, n_resamples=80) for m in ("information", "bootstrap"))
    assert_allclose(np.sqrt(one.covariance.diagonal() / other.covariance.diagonal()), 1, 0.35)
