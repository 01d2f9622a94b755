"""k-means and its seeding, as hard EM on the mixture kernels."""

from math import log

import numpy as np

from emcore.em.climb import Climb
from emcore.em.protocols import Model
from emcore.em.stats import Stats
from emcore.em.stopping import Stopping
from emcore.execute.rows import Batch, Rows
from emcore.families.covariance import Structure
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians
from emcore.models.mixture import MixtureParams


class KMeans(Model):
    """Equal weights and one fixed covariance, the metric. Parameters are the centres."""

    def __init__(self, structure: Structure, variances: np.ndarray) -> None:
        self._family = Gaussian(structure)
        self._variances = variances
        self._metrics: dict[int, MixtureParams] = {}
        one = self.mixture(np.zeros((1, len(variances)))).components
        self._precisions = np.broadcast_to(
            structure.precision_diagonals(one.factors), one.means.shape
        )
        self._peak = 0.5 * float(np.log(self._precisions / (2 * np.pi)).sum())

    def mixture(self, centres: np.ndarray) -> MixtureParams:
        """Its weights are all 1."""
        K = len(centres)
        if K not in self._metrics:
            covariances = self._family.structure.from_variances(self._variances, K)
            self._metrics[K] = MixtureParams(
                np.ones(K), self._family.components(centres, covariances)
            )
        weights, metric = self._metrics[K]
        return MixtureParams(
            weights, Gaussians(metric.structure, centres, metric.covariances, metric.factors)
        )

    def expect(self, params: np.ndarray, batch: Batch) -> Stats:
        return batch.accumulate(*self.mixture(params), hard=True)

    def maximize(self, stats: Stats, params: np.ndarray) -> np.ndarray:
        counts, first, _ = stats.arrays
        return params + first / (counts + (counts == 0))[:, None]

    def change(self, before: np.ndarray, after: np.ndarray) -> float:
        return float(((after - before) ** 2 * self._precisions).sum())

    def refine(self, data: Rows, centres: np.ndarray, stopping: Stopping) -> np.ndarray:
        """Lloyd's algorithm."""
        return Climb(self, data, centres, accelerate=False).run(stopping).point.updated

    def seed(
        self, data: Rows, n_centres: int, rng: np.random.Generator, greedy: bool = True
    ) -> np.ndarray:
        """k-means++ (Arthur & Vassilvitskii 2007). It keeps a distance for each row of `data`.

        Each centre is a row drawn in proportion to its squared distance from the nearest centre
        so far; if `greedy`, the best of a few such draws.
        """
        data = data.points()
        weights = data.each_weight()
        n_draws = 2 + int(log(n_centres)) if greedy else 1
        centres = np.empty((n_centres, data.n_columns))
        nearest, odds = np.full(data.n_rows, np.inf), weights
        for k in range(n_centres):
            running = odds.cumsum()
            marks = rng.random(n_draws if k else 1) * running[-1]
            candidates = data.take(np.minimum(running.searchsorted(marks, "right"), len(odds) - 1))
            distances = self._peak - data.evaluate(*self.mixture(candidates), "log_joint").T
            distances = np.minimum(distances, nearest, order="C")
            best = np.einsum("ji,i->j", distances, weights).argmin() if len(marks) > 1 else 0
            centres[k], nearest = candidates[best], np.maximum(distances[best], 0)
            odds = nearest * weights
        return centres
