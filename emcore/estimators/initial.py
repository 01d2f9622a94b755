"""Starting values and priors that users give under scikit-learn's keywords.

Programs match errors by scikit-learn's words, so a message has those after our own.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

import numpy as np

from emcore.checks import as_floats, as_proportions, check_setting
from emcore.em.climb import Climb
from emcore.em.stopping import Stopping
from emcore.execute.memory import MemoryRows
from emcore.families.covariance import Structure, as_positive_definite
from emcore.families.gaussian import Gaussian
from emcore.families.gaussian_prior import MeanPrior
from emcore.families.gaussians import Gaussians
from emcore.models.bayesian import Prior
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.survey import Survey
from emcore.models.weight_priors import WEIGHT_PRIORS

GAP_ITERATIONS = 50


def read_array(keyword: str, title: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    found = shape
    # A ragged list has no shape, and as_floats says so.
    with suppress(ValueError):
        found = tuple(np.shape(value))
    with _adding(f"'{title}' should have the shape of {shape}, but got {found}", found != shape):
        return as_floats(keyword, value, shape)


def read_weights(value: Any, K: int) -> np.ndarray:
    weights = read_array("weights_init", "weights", value, (K,))
    low, high = weights.min(), weights.max()
    fault = (
        f"be normalized, but got sum(weights) = {weights.sum():.5f}"
        if low >= 0 and high <= 1
        else f"be in the range [0, 1], but got max value {low:.5f}, min value {high:.5f}; "
        "max and min are swapped here, as in scikit-learn"
    )
    with _adding(f"'weights' should {fault}"):
        return as_proportions("weights_init", weights, K)


def read_precisions(value: Any, structure: Structure, K: int, d: int) -> np.ndarray:
    title = f"{structure.name} precision"
    values = read_array("precisions_init", title, value, structure.shape(K, d))
    wanted = "symmetric, positive-definite" if structure.matrices else "positive"
    with _adding(f"'{title}' should be {wanted}"):
        return as_positive_definite("precisions_init", values, structure, K, d)


def read_prior(settings: Any, survey: Survey, structure: Structure) -> Prior:
    """From the keywords of a BayesianGaussianMixture. The defaults take one pass over the rows."""
    d, kind = survey.data.n_columns, settings.weight_concentration_prior_type
    check_setting("weight_concentration_prior_type", kind, also=WEIGHT_PRIORS)
    alpha = _positive(settings, "weight_concentration_prior", 1 / settings.n_components)
    strength = _positive(settings, "mean_precision_prior", 1.0)
    dof = _positive(settings, "degrees_of_freedom_prior", d)
    if dof <= d - 1:
        raise ValueError(
            f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, but got "
            f"{dof:.3f}. X has {d} columns."
        )
    centre, scale = settings.mean_prior, settings.covariance_prior
    if isinstance(scale, str):
        check_setting("covariance_prior", scale, also=["auto"])
        scale = None
    if centre is not None:
        centre = read_array("mean_prior", "means", centre, (d,))
    if scale is not None:
        shape = structure.shape(1, d)
        title = f"{structure.name} covariance_prior"
        scale = read_array("covariance_prior", title, scale, shape[not structure.shared :])
        scale = as_positive_definite("covariance_prior", scale.reshape(shape), structure, 1, d)
    if centre is None or scale is None:
        whole, n = _whole(survey, structure), survey.n_observations
        centre = whole.means[0] if centre is None else centre
        scale = whole.covariances * (n / max(n - 1, 1)) if scale is None else scale
    return Prior(WEIGHT_PRIORS[kind](alpha), MeanPrior(centre, strength), dof, scale)


def _whole(survey: Survey, structure: Structure) -> Gaussians:
    """The mean and covariance of all rows, kept positive definite by the floor."""
    data, floor = survey.data, survey.floor(structure, 1)
    whole = survey.whole(structure, floor)
    if not (isinstance(data, MemoryRows) and data.gaps):
        return whole
    # With gaps, one pass is only the first step of EM.
    model, start = Mixture(Gaussian(structure).using(floor=floor)), MixtureParams(np.ones(1), whole)
    stopping = Stopping(GAP_ITERATIONS).automatic(survey.n_observations, survey.row_weight)
    return Climb(model, data, start, accelerate=True).run(stopping).point.params.components


def _positive(settings: Any, name: str, default: float) -> float:
    value = getattr(settings, name)
    if value is None:
        return float(default)
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a number above 0 or None, but is {value!r}.")
    return float(value)


@contextmanager
def _adding(words: str, applies: bool = True) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not applies:
            raise
        raise ValueError(f"{error} (The parameter {words}.)") from None
