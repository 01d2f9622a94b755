"""Mixtures of lines: normal responses, given predictors."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.checks import check_reference
from emcore.families import conditioning
from emcore.families.compiled import ratio
from emcore.families.contract import Components, Encoded, Held, Scales, Sums, Values
from emcore.families.domains import REAL
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians
from emcore.families.panels import has_gaps, side_by_side
from emcore.families.regression import Regression
from emcore.families.spurious import ample_rows, spurious

if TYPE_CHECKING:
    from emcore.table import Table


class LinearRegression(Regression):
    """Normal responses, one or several, about a linear function of the predictors.

    Parameters, for d responses and p predictors: `intercepts` (K, d), `coefficients` (K, d, p),
    and the residual `covariances`, as in `Gaussian` under the same `covariance_type`.

    The responses are `y`, or the columns of `X` that `response` names. `censored` names the
    columns that say which of them are censored; or pass `censored=` along with `X`.
    """

    domains = {"intercepts": REAL, "coefficients": REAL, "covariances": REAL}
    extras = ("y", "censored")
    #: Whether the responses have so few distinct values that level lines through them are spikes.
    coarse = False

    def __init__(
        self,
        covariance_type: str = "full",
        fit_intercept: bool = True,
        response: str | list[str] | None = None,
        censored: str | list[str] | None = None,
    ) -> None:
        super().__init__(fit_intercept, response)
        self.covariance_type = covariance_type
        self.censored = check_reference("censored", censored, "censored")
        #: Of the residuals. Its means are the levels.
        self.normal = Gaussian(covariance_type)

    def read(self, table: "Table") -> Encoded:
        family, X, responses = self.read_both(table, self.censored)
        normal, values, _ = self.normal.encode(responses, table, self.censored)
        return Encoded(
            family.using(normal=normal, is_censored=normal.is_censored), side_by_side(X, values)
        )

    def adapt(self, scales: Scales, n_components: int) -> Self:
        own = scales.columns(self.p, self.p + self.d, self.columns)
        distinct = len(np.unique(own.sample, axis=0))
        normal, family = self.normal.adapt(own, n_components), self.centring(scales)
        return family.using(
            normal=normal,
            coarse=n_components < distinct < 0.9 * len(own.sample),
            flat=normal.flat,
        )

    def infer(self, values: Mapping[str, Any]) -> Self:
        family = super().infer(values)
        return family.using(normal=self.normal.using(columns=family.columns))

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        return super().shapes(K) | {"covariances": self.normal.structure.shape(K, self.d)}

    def is_shared(self, name: str) -> bool:
        return self.normal.is_shared(name)

    @property
    def n_tied(self) -> int:
        return self.normal.n_tied

    def n_free(self, name: str) -> int:
        return self.normal.n_free(name) if name == "covariances" else super().n_free(name)

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        check = self.normal.check if name == "covariances" else super().check
        return check(name, value, K, title)

    def constrain(self, held: Mapping[str, Held], prior: Mapping[str, Any], K: int) -> Self:
        rest = {name: value for name, value in prior.items() if name != "covariances"}
        normal = self.normal.constrain(_of_normal(held), _of_normal(prior), K)
        return super().constrain(held, rest, K).using(normal=normal)

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        spread = self.normal.structure.from_variances(0.01 * self.normal.spreads, 1)
        return super().weak_prior(scales, K) | {"covariances": (spread, 0)}

    def log_prior(self, params: Any) -> float:
        """Given Σ, the coefficients of predictor i are N(0, Σ / precision i)."""
        normal, total = params.inner, self.normal.log_prior(params.inner)
        if "coefficients" in self.prior:
            slopes = params["coefficients"] * np.sqrt(self.prior["coefficients"])
            whitened = [normal.structure.whiten(b, normal.factors) for b in slopes.T.swapaxes(1, 2)]
            total -= 0.5 * (np.square(whitened).sum() + self.p * normal.log_determinants().sum())
        return float(total)

    def guess(self, K: int) -> Values:
        lines = np.zeros((K, self.d, 1 + self.p))
        lines[:, :, 0] = self.normal.centre
        return self.unpacked(lines) | {"covariances": self.normal.guess(K)["covariances"]}

    def build(self, values: Values) -> Components:
        lines = {name: self.hold(name, values[name]) for name in super().shapes(1)}
        levels = self.packed(lines)[:, :, 0].copy()
        return self._with(lines, self.normal.components(levels, values["covariances"]))

    def _with(self, lines: Values, normal: Gaussians) -> Components:
        return Components(self, lines | {"covariances": normal.covariances}, normal)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        normal = params.inner
        return module.Residual(
            weights,
            normal.means,
            normal.each_factor(),
            gaps,
            normal.censored,
            lambda *moments: moments,
            params["coefficients"],
            self.origin,
        )

    def _products(self, counts: np.ndarray, stats: Sums, params: Any) -> tuple[np.ndarray, ...]:
        """With z = (1, x - centre) and residuals t: Σ z zᵀ, Σ t zᵀ, Σ t tᵀ, and its divisor."""
        (first, second), p = stats, self.p
        sums = np.empty((len(counts), 1 + first.shape[1], 1 + first.shape[1]))
        sums[:, 0, 0], sums[:, 0, 1:], sums[:, 1:, 0], sums[:, 1:, 1:] = (
            counts,
            first,
            first,
            second,
        )
        if "coefficients" in self.prior:
            # The prior is p more rows, each with one predictor and a response of 0.
            rows = np.concatenate(
                [np.broadcast_to(np.eye(p), (len(counts), p, p)), -params["coefficients"]], axis=1
            )
            sums[:, 1:, 1:] += rows * self.prior["coefficients"] @ rows.swapaxes(1, 2)
            counts = counts + p
        return (
            sums[:, : 1 + p, : 1 + p],
            sums[:, 1 + p :, : 1 + p],
            sums[:, 1 + p :, 1 + p :],
            counts,
        )

    def _covariances(self, scatter: np.ndarray, divisors: np.ndarray, params: Any) -> np.ndarray:
        stats = np.zeros(params.inner.means.shape), self.normal.structure.pool(scatter)
        return self.normal.estimate(divisors, divisors, stats, params.inner)[1]

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Components:
        gram, cross, scatter, divisors = self._products(counts, stats, params)
        step = self.solve(gram[:, None], cross)
        change = (0.5 * step @ gram - cross) @ step.swapaxes(1, 2)
        # After a long step, rounding could leave a variance below 0.
        rounding = 1e-13 * np.eye(self.d) * np.abs(change)
        scatter = scatter + change + change.swapaxes(1, 2) + rounding
        covariances = self._covariances((scatter + scatter.swapaxes(1, 2)) / 2, divisors, params)
        return self.build(self.unpacked(self.packed(params) + step) | {"covariances": covariances})

    update = maximize

    def flatten(self, params: Any) -> list[np.ndarray]:
        return [params["coefficients"], params.inner.means, params["covariances"]]

    def unflatten(self, vector: np.ndarray, near: Any) -> Components | None:
        slopes = near["coefficients"]
        normal = self.normal.unflatten(vector[slopes.size :], near.inner)
        if normal is None:
            return None
        lines = [normal.means[:, :, None], vector[: slopes.size].reshape(slopes.shape)]
        return self._with(self.unpacked(np.concatenate(lines, axis=2)), normal)

    def gradient(
        self, counts: np.ndarray, stats: Sums, params: Any, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        _, cross, scatter, divisors = self._products(counts, stats, params)
        normal, size = params.inner, params["coefficients"].size
        precisions = normal.structure.each(
            normal.structure.square(normal.factors), *cross.shape[:2]
        )
        lines = precisions @ cross if precisions.ndim == 3 else precisions[:, :, None] * cross
        # The step that the covariances would take if the lines stood still.
        alone = self._covariances(scatter, divisors, params) - normal.covariances
        step = np.concatenate([np.zeros(normal.means.size), alone], axis=None)
        self.normal.gradient(divisors, stats, normal, step, out[size:])
        out[: lines.size] = np.concatenate([lines[:, :, 1:], lines[:, :, 0]], axis=None)
        out *= em_step != 0

    def change(self, before: Any, after: Any) -> float:
        sd = np.sqrt(self.normal.structure.diagonals(before["covariances"]))
        tilt = np.abs(after["coefficients"] - before["coefficients"]) @ self.reach
        return max(self.normal.change(before.inner, after.inner), (tilt / sd).max())

    @property
    def least_rows(self) -> int:
        return self.p + self.normal.least_rows - 1

    def informative(self, X: Any) -> np.ndarray | None:
        if not (self.is_censored or has_gaps(X)):
            return None
        return self.normal.exact_shares(X[:, self.p :]) * ~np.isnan(X[:, : self.p][:]).any(axis=1)

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        """Many rows exactly on one line are no accident, unless they merely share a value."""
        normal = params.inner
        if not self.normal.can_collapse:
            return rows < 0.5
        floored = normal.floored
        if floored is not None:
            tilt = ratio(np.abs(params["coefficients"]) @ self.reach, np.sqrt(self.normal.spreads))
            ties = self.coarse & (tilt < 1e-6).any(axis=1)
            floored = floored * (ties | (rows < ample_rows(self.p)) & (len(rows) > 1))
        return spurious(normal, rows, floored, self.normal.flat, self.p)

    def _about_zero(self, params: Any) -> Gaussians:
        return params.inner._replace(means=np.zeros_like(params.inner.means))

    def moments(
        self, table: "Table", Y: np.ndarray, params: Any, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        line = self.linear(table, params, k)
        filled = conditioning.fill(Y - line, self._about_zero(params), k)
        return line + filled.values, filled.variances

    def draw(
        self, table: "Table", Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        line = self.linear(table, params, labels)
        return line + conditioning.draw(Y - line, self._about_zero(params), labels, rng)


def _of_normal(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name == "covariances"}
