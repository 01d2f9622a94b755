"""What every mixture estimator has: its predictions and scores."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import DensityMixin

from emcore.checks import check_setting
from emcore.em.stopping import Stopping
from emcore.estimators.driven import Driven
from emcore.execute.rows import Output, Rows
from emcore.families.base import Family
from emcore.models.mixture import MixtureParams
from emcore.report.view import View


class MixtureCore(DensityMixin, Driven):
    """In each method, `y` is for regression families, and `per_row` is `trials=` or `censored=`."""

    n_components: int

    def _prepare(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any = None
    ) -> tuple[Rows, MixtureParams]:
        """New rows, and the parameters that the attributes now describe."""
        raise NotImplementedError

    def _described(self) -> tuple[Family, MixtureParams]:
        """The same parameters, with a family that knows the model's columns."""
        raise NotImplementedError

    def _view(self) -> View:
        family, (weights, components) = self._described()
        return View(family, components, weights)

    def predict(self, X: Any, y: Any = None, **per_row: Any) -> np.ndarray:
        """The most likely component of each row."""
        return self._evaluate(X, y, per_row, "labels")

    def predict_proba(self, X: Any, y: Any = None, **per_row: Any) -> np.ndarray:
        """The posterior probability of each component for each row."""
        return self._evaluate(X, y, per_row, "posterior")

    def score_samples(self, X: Any, y: Any = None, **per_row: Any) -> np.ndarray:
        """The log-density of what is seen of each row."""
        return self._evaluate(X, y, per_row, "scores")

    def score(self, X: Any, y: Any = None, *, sample_weight: Any = None, **per_row: Any) -> float:
        """The mean log-density of the rows."""
        log_likelihood, weight = self._total(X, y, per_row, sample_weight)
        return log_likelihood / weight

    def _evaluate(self, X: Any, y: Any, per_row: Mapping[str, Any], what: Output) -> np.ndarray:
        data, params = self._prepare(X, y, per_row)
        return data.answer(*params, what)

    def _total(
        self, X: Any, y: Any, per_row: Mapping[str, Any], sample_weight: Any
    ) -> tuple[float, float]:
        data, params = self._prepare(X, y, per_row, sample_weight)
        return total_log_likelihood(data, params), data.total_weight

    def _check_settings(self) -> Stopping:
        check_setting("n_components", self.n_components, Integral, 1)
        return super()._check_settings()

    def _check_size(self, data: Rows) -> int:
        K = int(self.n_components)
        if data.n_rows < K:
            raise ValueError(
                f"Expected n_samples >= n_components, but got n_components = {K} and "
                f"n_samples = {data.n_rows}."
            )
        return K


def total_log_likelihood(data: Rows, params: MixtureParams) -> float:
    stats = data.total(lambda params, batch: batch.accumulate(*params, moments=False), params)
    return stats.log_likelihood
