"""The negative binomial family.

The kernel counts how often each component sees each value, so the M-step is exact.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import digamma, gammaln

from emcore.families.codes import small_codes, starts_of
from emcore.families.compiled import Compiled, ratio, safe_log
from emcore.families.contract import Encoded, Sums, Values
from emcore.families.domains import NONNEGATIVE
from emcore.families.reading import COUNTS, standardized
from emcore.families.roots import falling_root

if TYPE_CHECKING:
    from emcore.table import Table

#: At the lower bound a component is as good as Poisson.
DISPERSIONS = (1e-10, 1e4)
#: Counts up to this are read in place.
MAX_DIRECT = 1023
#: From this size r on, differences of log-gamma functions come from Stirling's series.
LARGE = 100.0


class NegativeBinomial(Compiled):
    """Overdispersed counts, independent across columns.

    Parameters: `means` and `dispersions` (K, d). The variance is mean + dispersion × mean².
    """

    domains = {"means": NONNEGATIVE, "dispersions": NONNEGATIVE}
    support = COUNTS
    columnwise = True
    #: The value of each code, column after column, and where each column's begin.
    levels: np.ndarray
    starts: np.ndarray
    #: The entries of `levels` that occur, and their columns.
    used: np.ndarray
    owners: np.ndarray

    def read(self, table: "Table") -> Encoded:
        X = table.numbers()
        base = -COUNTS.scan(X, table, self, factorials=True)
        present = small_codes(X, MAX_DIRECT, table.n_threads)
        if present is None:
            columns = [np.unique(column, return_inverse=True) for column in X.T]
            X = np.array([np.where(np.isnan(a[at]), np.nan, at) for a, at in columns]).T
            levels = [np.nan_to_num(found.astype(float)) for found, _ in columns]
            used = np.arange(sum(map(len, levels)))
        else:
            levels = [np.arange(present.shape[1], dtype=float)] * len(present)
            # So that no column is left without an entry.
            present[:, 0] = True
            used = np.flatnonzero(present)
        starts = starts_of([len(own) for own in levels])
        owners = starts.searchsorted(used, "right") - 1
        family = self.seeing(
            table, levels=np.concatenate(levels), starts=starts, used=used, owners=owners
        )
        return Encoded(family, X, base)

    def _sizes(self, dispersions: np.ndarray) -> np.ndarray:
        return 1 / np.maximum(dispersions, DISPERSIONS[0])[:, self.owners]

    def _by_column(self, terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, self.owners.searchsorted(np.arange(self.d)), axis=1)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        x, mean = self.levels[self.used], params["means"][:, self.owners]
        r, table = self._sizes(params["dispersions"]), np.zeros((len(weights), len(self.levels)))
        table[:, self.used] = _log_rising(x, r) + x * safe_log(mean) - (x + r) * np.log1p(mean / r)
        return module.Codes(weights, table, self.starts)

    def guess(self, K: int) -> Values:
        return {"means": np.ones((K, self.d)), "dispersions": np.ones((K, self.d))}

    def _score(self, seen: np.ndarray, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        """The slope of the objective by the dispersions."""
        x, mean, r = self.levels[self.used], means[:, self.owners], self._sizes(dispersions)
        excess = (x - mean) / (r + mean)
        bend = np.where(
            np.abs(excess) < 1e-4,
            excess * excess * (excess * (1 / 3 - excess / 4) - 0.5),
            np.log((r + x) / (r + mean)) - excess,
        )
        return -self._by_column(seen * r * r * (_digamma_gap(x, r) + bend))

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        seen, x = stats[0][:, self.used], self.levels[self.used]
        n = self._by_column(seen)
        means = self.hold("means", ratio(self._by_column(seen * x), n, params["means"]))
        dispersions = params["dispersions"]
        if "dispersions" not in self.held or not self.held["dispersions"].mask.all():
            best = falling_root(lambda a: self._score(seen, means, a), dispersions, *DISPERSIONS)
            dispersions = np.where(n > 0, best, dispersions)
        return {"means": means, "dispersions": dispersions}

    def limit(self, values: Values, near: Any) -> Values:
        return values | {"dispersions": np.clip(values["dispersions"], *DISPERSIONS)}

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        seen, means, dispersions = stats[0][:, self.used], params["means"], params["dispersions"]
        errors = self._by_column(seen * (self.levels[self.used] - means[:, self.owners]))
        return [
            2 * ratio(errors, np.sqrt(means) * (1 + dispersions * means)),
            2 * np.sqrt(dispersions) * self._score(seen, means, dispersions),
        ]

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


def _log_rising(x: np.ndarray, r: np.ndarray) -> np.ndarray:
    """log(Γ(r + x) / (Γ(r) r^x))"""
    s = r + x
    series = (s - 0.5) * np.log1p(x / r) - x - x / (12 * r * s) + (r**-3 - s**-3) / 360
    return np.where(r < LARGE, gammaln(s) - gammaln(r) - x * np.log(r), series)


def _digamma_gap(x: np.ndarray, r: np.ndarray) -> np.ndarray:
    """ψ(r + x) - ψ(r) - log(1 + x / r)"""
    a, b = 1 / r, 1 / (r + x)
    series = x * a * b * (0.5 + (a + b) * (1 / 12 - (a * a + b * b) / 120))
    return np.where(r < LARGE, digamma(r + x) - digamma(r) - np.log1p(x / r), series)
