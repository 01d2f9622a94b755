"""The negative binomial family.

The kernel counts how often each component sees each value, so the M-step is exact.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from emcore import _native
from emcore.families.codes import recoded, small_codes, starts_of
from emcore.families.compiled import Compiled, ratio
from emcore.families.contract import Encoded, Sums, Values
from emcore.families.domains import NONNEGATIVE
from emcore.families.reading import Support, standardized

if TYPE_CHECKING:
    from emcore.table import Table

#: At the lower bound a component is as good as Poisson.
DISPERSIONS = (1e-10, 1e4)
#: Counts up to this are read in place.
MAX_DIRECT = 1023


class NegativeBinomial(Compiled):
    """Overdispersed counts, independent across columns.

    Parameters: `means` and `dispersions` (K, d). The variance is mean + dispersion × mean².
    """

    domains = {"means": NONNEGATIVE, "dispersions": NONNEGATIVE}
    support = Support("whole numbers from 0 to 1e15", 0, 1e15, whole=True)
    columnwise = True
    #: The value of each code, column after column, and where each column's begin.
    levels: np.ndarray
    starts: np.ndarray

    def read(self, table: "Table") -> Encoded:
        X = table.numbers()
        present = small_codes(X, MAX_DIRECT, table.n_threads)
        if present is None:
            self.support.scan(X, table, self)
            levels, codes = zip(*map(recoded, X.T), strict=True)
            X = np.array(codes).T
        else:
            sizes = present.shape[1] - present[:, ::-1].argmax(axis=1)
            levels = tuple(np.arange(size, dtype=float) for size in sizes)
        starts = starts_of([len(own) for own in levels])
        return Encoded(self.seeing(table, levels=np.concatenate(levels), starts=starts), X)

    def _arguments(self, means: np.ndarray, params: Any) -> tuple[np.ndarray, ...]:
        return self.levels, self.starts, means, np.maximum(params["dispersions"], DISPERSIONS[0])

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        table = _native.updates().count_table(*self._arguments(params["means"], params))
        return module.Codes(weights, table, self.starts)

    def guess(self, K: int) -> Values:
        return {"means": np.ones((K, self.d)), "dispersions": np.ones((K, self.d))}

    def _totals(self, stats: Sums) -> list[np.ndarray]:
        """The histograms; and by column, the sum of the values and their number."""
        seen = np.ascontiguousarray(stats[0])
        return [
            seen,
            *(np.add.reduceat(a, self.starts[:-1], 1) for a in (seen * self.levels, seen)),
        ]

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        seen, total, n = self._totals(stats)
        means = self.hold("means", ratio(total, n, params["means"]))
        best = _native.updates().dispersion_step(*self._arguments(means, params), seen, DISPERSIONS)
        return {"means": means, "dispersions": np.where(n > 0, best, params["dispersions"])}

    def limit(self, values: Values, near: Any) -> Values:
        return values | {"dispersions": np.clip(values["dispersions"], *DISPERSIONS)}

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        (seen, total, n), means, spread = (
            self._totals(stats),
            params["means"],
            params["dispersions"],
        )
        score = _native.updates().dispersion_step(*self._arguments(means, params), seen)
        by_mean = ratio(total - n * means, np.sqrt(means) * (1 + spread * means))
        return [2 * by_mean, 2 * np.sqrt(spread) * score]

    @property
    def least_rows(self) -> int:
        return 3

    def features(self, X: Any) -> np.ndarray:
        counts = self.levels[self.starts[:-1] + np.nan_to_num(X).astype(np.intp)]
        return standardized(np.where(np.isnan(X), np.nan, np.log1p(counts)))

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        mean = params["means"][k]
        return mean, mean + params["dispersions"][k] * mean**2

    def sample(self, params: Any, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        r = 1 / np.maximum(params["dispersions"][k], DISPERSIONS[0])
        return rng.poisson(rng.gamma(r, params["means"][k] / r, (n, self.d)))
