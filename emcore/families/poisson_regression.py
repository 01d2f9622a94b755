"""Poisson regression with the log link."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.families.compiled import ratio
from emcore.families.contract import Encoded, Scales, Sums, Values
from emcore.families.domains import REAL
from emcore.families.panels import has_gaps, side_by_side
from emcore.families.reading import COUNTS, standardized
from emcore.families.regression import Regression

if TYPE_CHECKING:
    from emcore.table import Table

START_STEPS, MAX_HALVINGS = 6, 30


class PoissonRegression(Regression):
    """Counts whose log-rate is a linear function of the predictors.

    Parameters, for d responses and p predictors: `intercepts` (K, d), `coefficients` (K, d, p).
    The responses are `y`, or the columns of `X` that `response` names.
    """

    domains = {"intercepts": REAL, "coefficients": REAL}
    support = COUNTS
    overshoots = True
    #: The mean responses.
    usual: np.ndarray

    def read(self, table: "Table") -> Encoded:
        family, X, responses = self.read_both(table)
        Y = responses.numbers()
        base = COUNTS.scan(Y, responses, self, "poisson")
        if has_gaps(X):
            base[np.isnan(X).any(axis=1)] = 0
        return Encoded(family, side_by_side(X, Y), base)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        usual = scales.columns(self.p, self.p + self.d, self.columns).centre
        return self.centring(scales).using(usual=np.maximum(usual, 1e-3))

    def log_prior(self, params: Any) -> float:
        return -0.5 * float((self.prior.get("coefficients", 0) * params["coefficients"] ** 2).sum())

    def guess(self, K: int) -> Values:
        lines = np.zeros((K, self.d, 1 + self.p))
        lines[:, :, 0] = np.log(self.usual)
        return self.unpacked(lines)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        levels = self.packed(params)[:, :, 0].copy()
        return module.LogLinear(weights, levels, params["coefficients"], self.origin, gaps)

    def _derivatives(self, stats: Sums, params: Any) -> tuple[np.ndarray, np.ndarray]:
        if "coefficients" not in self.prior:
            return stats[0], stats[1]
        precision = np.concatenate([[0], self.prior["coefficients"]])
        return stats[0] - precision * self.packed(params), stats[1] + np.diag(precision)

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        """Newton's step, cut short where it is long.

        If it raises log-rates by m, a share s of it multiplies the curvature by about exp(s m),
        and the best share is log(1 + m) / m.
        """
        gradient, curvature = self._derivatives(stats, params)
        step = self.solve(curvature, gradient)
        typical = np.sqrt(ratio(np.abs((step * gradient).sum(axis=2)), curvature[:, :, 0, 0]))
        share = ratio(np.log1p(typical), typical, 1.0)
        return self.unpacked(self.packed(params) + share[:, :, None] * step)

    def start(self, X: Any, resp: np.ndarray) -> Any:
        """A component's step is halved until it gains."""
        counts, params = resp.sum(axis=0), self.build(self.guess(resp.shape[1]))

        def fits(params: Any) -> np.ndarray:
            return np.einsum("ik,ik->k", resp, self.log_density(X, params))

        before = fits(params)
        for _ in range(START_STEPS):
            ahead = self.update(counts, self.statistics(X, resp, params), params)
            for _ in range(MAX_HALVINGS):
                after = fits(ahead)
                worse = (after < before - 1e-3 * np.abs(before))[:, None, None]
                if not worse.any():
                    break
                lines = self.packed(ahead)
                ahead = self.build(self.unpacked(lines + worse * (self.packed(params) - lines) / 2))
            params, before = ahead, after
        return params

    def flatten(self, params: Any) -> list[np.ndarray]:
        return [self.packed(params)]

    def unflatten(self, vector: np.ndarray, near: Any) -> Any | None:
        return self.build(self.unpacked(vector.reshape(-1, self.d, 1 + self.p)))

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        return [self._derivatives(stats, params)[0]]

    def change(self, before: Any, after: Any) -> float:
        """How far a typical row's log-rate can have moved."""
        step = np.abs(self.packed(after) - self.packed(before))
        return (step[:, :, 0] + step[:, :, 1:] @ self.reach).max()

    def straightened(self, Y: np.ndarray) -> np.ndarray:
        return standardized(np.log(Y + 0.5))

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        return rows < (0.5 if self.prior or len(rows) == 1 else self.p + 0.5)

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        rates = np.exp(self.linear(table, params, k))
        return rates, rates

    def draw(
        self, table: "Table", Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        rates = np.exp(self.linear(table, params, labels))
        return np.where(np.isnan(rates), np.nan, rng.poisson(np.nan_to_num(rates)))
