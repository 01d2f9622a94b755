"""The gamma family."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import digamma, gammaln

from emcore import _native
from emcore.families.compiled import WithRates
from emcore.families.contract import EMPTY, Scales, Sums, Values
from emcore.families.domains import POSITIVE
from emcore.families.reading import ABOVE_ZERO, standardized
from emcore.families.spurious import THIN, ample_rows, redundancy_notes

if TYPE_CHECKING:
    from emcore.table import Table

#: At the upper bound the spread is 1e-4 of the mean, and the density has lost half its digits.
SHAPES = (1e-4, 1e8)


class Gamma(WithRates):
    """Positive amounts, independent across columns. Parameters: `shapes` and `rates` (K, d)."""

    domains = {"shapes": POSITIVE, "rates": POSITIVE}
    support = ABOVE_ZERO
    centre: np.ndarray
    varies: np.ndarray

    def adapt(self, scales: Scales, n_components: int) -> Self:
        scales = scales.columns(0, self.d, self.columns)
        constant, notes = scales.redundant(False), redundancy_notes(scales, False)
        return self.using(centre=scales.centre, varies=~constant, flat=constant.sum(), notes=notes)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        a, b = params["shapes"], params["rates"]
        terms = np.stack([-b, a - 1, a * np.log(b) - gammaln(a)], axis=1)
        return module.Linear(weights, terms, gaps)

    def guess(self, K: int) -> Values:
        return {"shapes": np.ones((K, self.d)), "rates": np.tile(1 / self.centre, (K, 1))}

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        """Each shape has its best rate, which leaves one equation for the shape."""
        (total, logs, n), (power, decay) = stats[0].swapaxes(0, 1), self.rate_prior
        seen = (n > EMPTY) & (total > EMPTY)
        # The best rate is u × shape + v, and a held one has u = 0.
        u, v = n / (total + decay), self.hold("rates", power / (total + decay))
        if "rates" in self.held:
            u[self.held["rates"].mask] = 0
        terms = np.where(seen[:, :, None], np.stack([logs / n, u, v], axis=2), 1.0)
        shapes = _native.updates().solve_shapes(terms, params["shapes"], *SHAPES)
        shapes = self.hold("shapes", np.where(seen, shapes, params["shapes"]))
        return {"shapes": shapes, "rates": np.where(seen, u * shapes + v, params["rates"])}

    def limit(self, values: Values, near: Any) -> Values | None:
        most = 1.001 * np.maximum(SHAPES[1] / 2, near["shapes"])
        return None if (values["shapes"] > most).any() else values

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        (total, logs, n), (power, decay) = stats[0].swapaxes(0, 1), self.rate_prior
        a, b = params["shapes"], params["rates"]
        return [a * (logs + n * (np.log(b) - digamma(a))), n * a + power - (total + decay) * b]

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"rates": (1, 0.01 * scales.spreads / scales.centre)}

    @property
    def least_rows(self) -> int:
        return 3

    def cell_variances(self, params: Any) -> np.ndarray:
        return params["shapes"] / params["rates"] ** 2

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        if self.prior or "shapes" in self.held:
            return rows < 0.5
        # The variance of log x is about 1 / shape.
        shapes = params["shapes"][:, self.varies]
        pooled = rows @ (1 / shapes) / rows.sum()
        thin = (shapes * pooled > 1 / THIN).any(axis=1) & (rows < ample_rows(1))
        return thin | (shapes > SHAPES[1] / 2).any(axis=1) | ((rows < 2.5) & (len(rows) > 1))

    def features(self, X: Any) -> np.ndarray:
        return standardized(np.log(X, dtype=float))

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        mean = params["shapes"][k] / params["rates"][k]
        return mean, mean / params["rates"][k]

    def sample(self, params: Any, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        drawn = rng.gamma(params["shapes"][k], 1 / params["rates"][k], (n, self.d))
        return np.maximum(drawn, self.support.low)
