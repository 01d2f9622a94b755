"""What the built-in families share: a compiled kernel, and M-steps that are ratios of sums."""

from collections.abc import Mapping
from math import isfinite
from typing import Any, Self

import numpy as np

from emcore import _native
from emcore.checks import as_floats, as_shaped
from emcore.families.base import Family
from emcore.families.contract import EMPTY, Scales, Sums, Values
from emcore.families.domains import SIMPLEX
from emcore.families.panels import for_kernels, has_gaps
from emcore.families.reading import COUNTS

#: A probability or a rate of 0 counts as this much, so that every row has a posterior.
TINY = 1e-100


class Compiled(Family):
    """`log_density` and `statistics` come from `kernel`, and leave out the rows' `base`."""

    handles_missing = True
    has_gradient = True
    #: M-steps in a start, where one does not reach the maximum.
    start_steps = 1

    def guess(self, K: int) -> Values:
        """Any valid parameters of about the data's scale."""
        raise NotImplementedError

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        """The gradient by each parameter's free coordinates."""
        raise NotImplementedError

    def log_density(self, X: Any, params: Any) -> np.ndarray:
        module, K = _native.kernels(), len(next(iter(self.named(params).values())))
        kernel = self.kernel(module, np.ones(K), params, X, has_gaps(X))
        return module.evaluate(kernel, for_kernels(X), "log_joint", 1)[1]

    def statistics(self, X: Any, resp: np.ndarray, params: Any) -> Sums:
        module = _native.kernels()
        kernel = self.kernel(module, np.ones(resp.shape[1]), params, X, has_gaps(X))
        total, arrays = module.accumulate_given(
            kernel, for_kernels(X), np.ascontiguousarray(resp, dtype=float), 1
        )
        if not isfinite(total):
            raise np.linalg.LinAlgError("a row has no finite density")
        return arrays[1:]

    def start(self, X: Any, resp: np.ndarray) -> Any:
        counts, params = resp.sum(axis=0), self.build(self.guess(resp.shape[1]))
        for _ in range(max(self.start_steps, 2 * has_gaps(X))):
            params = self.update(counts, self.statistics(X, resp, params), params)
        return params

    def begin(self, X: Any, resp: np.ndarray) -> Any:
        return self.start(X, resp)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        return self

    def infer(self, values: Mapping[str, Any]) -> Self:
        shape = shape_of(values, next(iter(self.domains)))
        return self.with_columns(shape[1] if len(shape) > 1 else 1)

    def with_columns(self, d: int, **attributes: Any) -> Self:
        return self.using(columns=self.columns or list(range(d)), **attributes)

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self.domains, (K, self.d))

    def gradient(
        self, counts: np.ndarray, stats: Sums, params: Any, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        # What the M-step leaves in place is held or at a bound, and cannot be followed.
        slopes = np.concatenate(self.slopes(counts, stats, params), axis=None)
        np.copyto(out, slopes, where=em_step != 0)

    @property
    def least_rows(self) -> int:
        return 1

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        return rows < 0.5


def shape_of(values: Mapping[str, Any], name: str) -> tuple[int, ...]:
    if name not in values:
        raise ValueError(f"The parameter {name!r} is missing.")
    return np.shape(values[name])


def safe_log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, TINY))


def log_of(probabilities: np.ndarray) -> np.ndarray:
    out = np.full(probabilities.shape, -np.inf)
    return np.log(probabilities, out=out, where=probabilities > 0)


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: Any = 0.0) -> np.ndarray:
    good = bottom > EMPTY
    return np.where(good, top / np.where(good, bottom, 1), otherwise)


def pair(name: str, value: Any, meaning: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"prior[{name!r}] must be a pair ({meaning}), but is {value!r}.")
    return value[0], value[1]


def hyperparameter(title: str, value: Any, shape: tuple[int, ...], least: float) -> np.ndarray:
    """One for all components, or one for each."""
    given = as_floats(title, value, np.shape(value))
    if given.min() < least:
        raise ValueError(f"{title} must be at least {least:g}, but is {given.min():g}.")
    if given.shape == shape[len(shape) - given.ndim :]:
        return np.broadcast_to(given, shape)
    return as_shaped(title, given, shape)


def gamma_prior(name: str, value: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The prior rate^a exp(-b rate) as (a, b)."""
    power, decay = pair(name, value, "shape, rate")
    return (
        hyperparameter(f"The shape in prior[{name!r}]", power, shape, 1) - 1,
        hyperparameter(f"The rate in prior[{name!r}]", decay, shape, 0),
    )


class WithRates(Compiled):
    """A family with a gamma prior on its "rates"."""

    columnwise = True

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        if name != "rates":
            return super().check_prior(name, value, K)
        return gamma_prior(name, value, (K, self.d))

    @property
    def rate_prior(self) -> tuple[Any, Any]:
        return self.prior.get("rates", (0.0, 0.0))

    def log_prior(self, params: Any) -> float:
        if not self.prior:
            return 0.0
        power, decay = self.rate_prior
        return float((power * safe_log(params["rates"]) - decay * params["rates"]).sum())


class WithShares(Compiled):
    """A family whose "probs" sum to 1 along their last axis, with a Dirichlet prior."""

    domains = {"probs": SIMPLEX}
    support = COUNTS
    columnwise = True

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        """Each outcome's count and the trials in which it took part, with the prior's."""
        raise NotImplementedError

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        (each, trials), probs = self._totals(stats), params["probs"]
        return [2 * ratio(each - trials * probs, np.sqrt(probs))]

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return hyperparameter(f"prior[{name!r}]", value, self.shapes(K)[name], 1) - 1

    def log_prior(self, params: Any) -> float:
        return float((self.prior["probs"] * safe_log(params["probs"])).sum()) if self.prior else 0.0
