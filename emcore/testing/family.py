"""Checks a family against its contract."""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from emcore.estimators import inputs
from emcore.estimators.mixture import Mixture
from emcore.families.base import Family
from emcore.models import mixture
from emcore.models.survey import Survey
from emcore.table import Table
from emcore.testing.model import check_model
from emcore.testing.rules import blame, call, fail

N_DRAWS = 20_000
#: In standard errors.
MAX_BIAS = 5.5
#: Of the log of the ratio of two densities that are compared.
SPREAD = 0.3


def check_family(
    family: Family,
    X: Any,
    y: Any = None,
    *,
    n_components: int = 2,
    stationary: bool = True,
    random_state: Any = 0,
    **per_row: Any,
) -> None:
    """Raise AssertionError, with the name of the rule, if `family` breaks its contract.

    `X`, `y` and `per_row` are as for `Mixture.fit`: a few hundred rows, from about `n_components`
    distinct components. `stationary` is as for `check_model`.
    """
    rng = inputs.as_generator(random_state)
    estimator = Mixture(family, n_components, random_state=rng)
    with blame("interface"):
        estimator._check_family()
    reader, data = estimator._weighted(family, estimator._table(family, X, y, per_row), None)
    resp = rng.dirichlet(np.ones(n_components), data.n_rows)
    with blame("finite"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            reader = reader.adapt(Survey(data), n_components)
            _check_steps(reader, data.values[:].astype(float), resp)
            start = estimator.set_params(n_init=1, max_iter=0).fit(X, y, **per_row).params_
            model = mixture.Mixture(reader)
            params = model.build(start.pop("weights"), start)
            check_model(model, data, params, stationary=stationary, random_state=rng)
            if not reader.is_censored:
                estimator.set_params(n_init=3, max_iter=100).fit(X, y, **per_row)
                _check_draws(estimator, X, per_row)
        except NotImplementedError as error:
            fail("interface", str(error))
        except np.linalg.LinAlgError as error:
            fail("finite", str(error))


def _check_steps(family: Family, X: Any, resp: np.ndarray) -> None:
    n, K = resp.shape
    params = call("start", family.begin, X=X, resp=resp)
    for name, value in family.named(params).items():
        if value.shape != family.shapes(K)[name]:
            fail("shapes", f"{name} has the shape {value.shape}; its first axis must be {K}")
    logs = call("log_density", family.log_density, X=X, params=params)
    if np.shape(logs) != (n, K):
        fail("shapes", f"log_density gave the shape {np.shape(logs)}, and not {(n, K)}")
    if not np.allclose(family.log_density(X[: n // 2], params), logs[: n // 2], rtol=1e-9):
        fail("rows apart", "the log-density of a row depends on the other rows")

    whole = call("statistics", family.statistics, X=X, resp=resp, params=params)
    if not isinstance(whole, tuple | list):
        fail("interface", f"statistics must return a tuple of arrays, not {type(whole).__name__}")
    parts = [slice(n // 3), slice(n // 3, n)]
    halved = [family.statistics(X[rows], resp[rows] / 2, params) for rows in parts]
    for i, (total, first, second) in enumerate(zip(whole, *halved, strict=True)):
        slack = 1e-9 * np.abs(total).max() + 1e-12 * n
        if np.shape(first) != np.shape(total) or not np.allclose(
            2 * (first + second), total, rtol=1e-9, atol=slack
        ):
            fail("additive", f"statistic {i} is not a sum over rows, weighted by resp")
    call("maximize", family.update, counts=resp.sum(axis=0), stats=whole, params=params)

    if family.handles_missing and not family.is_censored and isinstance(X, np.ndarray):
        blank = np.full((1, X.shape[1]), np.nan)
        if not (np.abs(family.log_density(blank, params)) < 1e-6).all():
            fail("missing", "a row with nothing seen must have the log-density 0")


def _check_draws(fitted: Mixture, X: Any, per_row: dict[str, Any]) -> None:
    """If rows come from the density f, then g / f averages 1 for any other density g."""
    for k, own in enumerate(np.eye(len(fitted.weights_))):
        model = deepcopy(fitted)
        model.weights_ = own
        draws = [_drawn(model, X, per_row) for _ in range(-(-N_DRAWS // Table(X).n_rows))]
        scores = _scores(model, draws, per_row)
        for name, target in _targets(model):
            near = _scores(_moved(model, name, target, 1e-4), draws, per_row) - scores
            # Far enough to tell a density from a power of it, and near enough for light tails.
            share = min(0.2, 1e-4 * SPREAD / (near.std() + 1e-300))
            excess = np.expm1(_scores(_moved(model, name, target, share), draws, per_row) - scores)
            if not abs(excess.mean()) <= MAX_BIAS * excess.std() / len(excess) ** 0.5 + 1e-3:
                fail(
                    "sampling",
                    f"draws from component {k} do not follow log_density in {name!r}. Either "
                    "sample is wrong, or log_density is not the natural logarithm of a density",
                )


def _scores(model: Mixture, draws: list[tuple[Any, Any]], per_row: dict[str, Any]) -> np.ndarray:
    return np.concatenate([model.score_samples(*rows, **per_row) for rows in draws])


def _targets(model: Mixture) -> Iterator[tuple[str, np.ndarray]]:
    """For each parameter: 0, and another component's value. The way to either stays valid."""
    for name in model.family_.shapes(1):
        value = model.params_[name]
        on_simplex = np.allclose(value.sum(axis=-1), 1)
        # Near a bound, the average would hang on rows too rare to be drawn.
        rare = value.min() >= 0 and (value.min() < 1e-3 or (np.abs(1 - value) < 1e-3).any())
        if on_simplex and rare:
            # Towards the squares, which moves weight only among what is drawn.
            yield name, value**2 / (value**2).sum(axis=-1, keepdims=True)
        if not (on_simplex or (rare and value.max() <= 1)):
            yield name, 0 * value
        if not (rare or model.family_.is_shared(name)):
            yield name, np.roll(value, 1, axis=0)


def _moved(model: Mixture, name: str, target: np.ndarray, share: float) -> Mixture:
    other, value = deepcopy(model), model.params_[name]
    setattr(other, f"{name}_", value + share * (target - value))
    return other


def _drawn(model: Mixture, X: Any, per_row: dict[str, Any]) -> tuple[Any, Any]:
    drawn = model.sample(X=X, **per_row)[0]
    if model.family_.models_y:
        return X, drawn
    given = Table(X)
    if given.named:
        return given.source.with_columns(*nw.from_native(drawn).iter_columns()).to_native(), None
    return drawn, None
