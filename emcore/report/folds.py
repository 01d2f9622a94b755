"""Cross-validation by weights: what is held out weighs 0 in a fit, so the data is never cut up."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from emcore.checks import as_weights
from emcore.estimators.hmm import HMM
from emcore.estimators.series import as_series
from emcore.table import Table

#: Few sequences are cut into at least this many pieces for each fold.
PIECES = 4


def folds(
    estimator: Any, X: Any, keywords: Mapping[str, Any], count: int, rng: np.random.Generator
) -> Iterator[tuple[Any, dict[str, Any], np.ndarray]]:
    """For each fold: the data and keywords to fit, and the weights of what is held out."""
    keywords = dict(keywords)
    if isinstance(estimator, HMM):
        X, keywords = _in_pieces(X, keywords, PIECES * count)
        n = len(keywords["lengths"])
    else:
        n = X.shape[0] if hasattr(X, "shape") else Table(X).n_rows
    weights = as_weights(keywords.get("sample_weight"), n)
    weights = np.ones(n) if weights is None else weights
    # A row that stands for many is shared out, or whole values would never be seen in a fit.
    shared = (
        not isinstance(estimator, HMM) and 1 < weights.max() < 2**53 and not (weights % 1).any()
    )
    if (weights.sum() if shared else np.count_nonzero(weights)) < count:
        raise ValueError(f"The data is too little for cv={count} folds.")
    places, left = np.zeros(n, np.intp), weights
    places[weights > 0] = rng.permutation(np.count_nonzero(weights)) % count
    for fold in range(count):
        if shared:
            held = rng.binomial(left.astype(np.int64), 1 / (count - fold)).astype(float)
            left = left - held
        else:
            held = weights * (places == fold)
        if held.any():
            yield X, keywords | {"sample_weight": weights - held}, held


def _in_pieces(X: Any, keywords: dict[str, Any], least: int) -> tuple[Any, dict[str, Any]]:
    series = as_series(X, keywords.pop("lengths", None), None)
    weights = keywords.pop("sample_weight", None)
    keywords = {name: series.beside(name, values) for name, values in keywords.items()}
    whole = series.bounds(Table(series.rows).n_rows)
    bounds = (
        np.union1d(whole, np.arange(least) * whole[-1] // least) if len(whole) <= least else whole
    )
    if (weights := as_weights(weights, len(whole) - 1)) is not None:
        weights = weights[whole.searchsorted(bounds[:-1], "right") - 1]
    return series.rows, keywords | {"lengths": np.diff(bounds), "sample_weight": weights}
