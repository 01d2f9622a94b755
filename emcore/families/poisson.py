"""The Poisson family."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from emcore.families.compiled import WithRates, ratio, safe_log
from emcore.families.contract import Encoded, Scales, Sums, Values
from emcore.families.domains import NONNEGATIVE
from emcore.families.reading import COUNTS, centred

if TYPE_CHECKING:
    from emcore.table import Table


class Poisson(WithRates):
    """Counts, independent across columns. Parameter: `rates` (K, d)."""

    domains = {"rates": NONNEGATIVE}
    support = COUNTS

    def read(self, table: "Table") -> Encoded:
        X = table.numbers()
        return Encoded(self.seeing(table), X, COUNTS.scan(X, table, self, "poisson"))

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        rates = params["rates"]
        return module.Linear(weights, np.stack([safe_log(rates), -rates], axis=1), gaps)

    def guess(self, K: int) -> Values:
        return {"rates": np.ones((K, self.d))}

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        events, rows = self.rate_prior
        return stats[0][:, 0] + events, stats[0][:, 1] + rows

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        return {"rates": ratio(*self._totals(stats), params["rates"])}

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        (events, rows), rates = self._totals(stats), params["rates"]
        return [2 * ratio(events - rows * rates, np.sqrt(rates))]

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"rates": (1 + scales.centre, 1)}

    def features(self, X: Any) -> np.ndarray:
        return centred(np.sqrt(X, dtype=float))

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        return params["rates"][k], params["rates"][k]

    def sample(self, params: Any, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(params["rates"][k], (n, self.d))
