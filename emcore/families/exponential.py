"""The exponential family of waiting times."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.checks import check_reference, name_column
from emcore.families.compiled import WithRates, ratio
from emcore.families.contract import Encoded, Scales, Sums, Values
from emcore.families.domains import POSITIVE
from emcore.families.panels import side_by_side
from emcore.families.reading import Support, centred, read_sides, refuse_cells

if TYPE_CHECKING:
    from emcore.table import Table

#: Times of exactly 0 make the likelihood unbounded. So no mean may fall below this share of the
#: least time above 0 in the survey's sample, and none may exceed the largest by its inverse.
SHARE = 1e-8


class Exponential(WithRates):
    """Waiting times, independent across columns. Parameter: `rates` (K, d).

    `censored` names the columns that say which times are censored; or pass `censored=` with `X`.
    """

    domains = {"rates": POSITIVE}
    support = Support("finite numbers of at least 0", 0)
    extras = ("censored",)
    bounds: tuple[np.ndarray, np.ndarray]

    def __init__(self, censored: str | list[str] | None = None) -> None:
        self.censored = check_reference("censored", censored, "censored")

    def read(self, table: "Table") -> Encoded:
        own = table.without(self.censored)
        X = own.numbers()
        self.support.scan(X, own, self)
        sides = read_sides(table, self.censored, X, self.columns is None)
        if sides is not None:
            refuse_cells((sides < 0) & (X == 0), X, own, "no time can be censored as below 0")
        return Encoded(self.seeing(own, is_censored=sides is not None), side_by_side(X, sides))

    def adapt(self, scales: Scales, n_components: int) -> Self:
        scales = scales.columns(0, self.d, self.columns)
        X, typical = scales.sample, np.sqrt(scales.spreads)
        if not X.any(axis=0).all() and scales.n_observations <= len(X):
            column = name_column(self.columns, int(X.any(axis=0).argmin()))
            raise ValueError(f"Every time in {column} is 0, so its rate is infinite.")
        least = np.minimum(X.min(axis=0, where=X > 0, initial=np.inf), typical)
        return self.using(bounds=(SHARE / np.maximum(X.max(axis=0), typical), 1 / (SHARE * least)))

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        terms = np.stack([-params["rates"], np.log(params["rates"])], axis=1)
        if self.is_censored:
            return module.CensoredTimes(weights, terms)
        return module.Linear(weights, terms, gaps)

    def guess(self, K: int) -> Values:
        return {"rates": np.tile(self.bounds[0] / SHARE, (K, 1))}

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        events, time = self.rate_prior
        return stats[0][:, 1] + events, stats[0][:, 0] + time

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        events, time = self._totals(stats)
        rates = ratio(events, time, np.where(events > 0, np.inf, params["rates"]))
        return {"rates": np.clip(rates, *self.bounds)}

    def limit(self, values: Values, near: Any) -> Values | None:
        if (values["rates"] > 1.001 * np.maximum(self.bounds[1] / 2, near["rates"])).any():
            return None
        return {"rates": np.clip(values["rates"], *self.bounds)}

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        events, time = self._totals(stats)
        return [events - time * params["rates"]]

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"rates": (2, scales.columns(0, self.d).centre)}

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        return (rows < 0.5) | (params["rates"] > self.bounds[1] / 2).any(axis=1)

    def features(self, X: Any) -> np.ndarray:
        return centred(np.log(X[:, : self.d] + 1 / (SHARE * self.bounds[1])))

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        return 1 / params["rates"][k], params["rates"][k] ** -2

    def sample(self, params: Any, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.exponential(1 / params["rates"][k], (n, self.d))
