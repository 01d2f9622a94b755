"""Starting points for a Gaussian mixture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emcore.em.stats import Stats
from emcore.em.stopping import Stopping
from emcore.execute.rows import Rows, draw_rows
from emcore.families.covariance import SPHERICAL
from emcore.families.gaussians import Gaussians
from emcore.models.kmeans import KMeans
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.survey import Survey

#: scikit-learn's values of `init_params`.
METHODS = ("kmeans", "k-means++", "random", "random_from_data")

# Seeding keeps a few numbers for each row, so on more rows than this it works on a sample.
SEED_ROWS = 16384
SEED_ROWS_PER_COMPONENT = 32


def nearest(
    model: Mixture, data: Rows, centres: np.ndarray, variances: np.ndarray
) -> tuple[Stats, Gaussians]:
    """The statistics of the rows nearest to each centre, and the components that they are about."""
    metric = KMeans(model.gaussian.structure, variances).mixture(centres)
    return data.total(model.classify, metric), metric.components


def around(model: Mixture, data: Rows, centres: np.ndarray, variances: np.ndarray) -> MixtureParams:
    """The mixture of the rows nearest to each centre, with distances in units of `variances`."""
    family = model.gaussian
    structure = family.structure
    stats, about = nearest(model, data, centres, variances)
    counts, moments = stats.arrays[0], stats.arrays[1:]
    means, covariances = family.estimate(counts, counts, moments, about)
    rows = counts * (data.n_rows / stats.weight)
    if not structure.shared:
        # One row's worth of the pooled covariance, so that a small group does not start collapsed.
        pooled = np.einsum("k,k...->...", rows / data.n_rows, covariances)
        covariances = pooled + ((covariances - pooled).T * (rows / (rows + 1))).T
    # A centre that drew no rows still gets a chance.
    rows = np.maximum(rows, 0.1)
    return model.assemble(rows / rows.sum(), means, np.ascontiguousarray(covariances))


@dataclass
class Starts:
    """Starts by one of scikit-learn's METHODS, with any parameters that the user gave."""

    model: Mixture
    survey: Survey
    n_components: int
    method: str
    rng: np.random.Generator
    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    #: A sample to start from, in place of all the data.
    rows: Rows | None = None

    def draw(self) -> MixtureParams:
        weights, means, covariances = self.weights, self.means, self.covariances
        if weights is None or means is None or covariances is None:
            found = self._find()
            weights = found.weights if weights is None else weights
            means = found.components.means if means is None else means
            covariances = found.components.covariances if covariances is None else covariances
        return self.model.assemble(weights, means, covariances)

    def seeding_rows(self, data: Rows) -> Rows:
        size = max(SEED_ROWS, SEED_ROWS_PER_COMPONENT * self.n_components)
        if data.n_rows <= size and (data.weights is None or data.weights.all()):
            return data
        return data.subset(*draw_rows(data, size, self.rng))

    @cached_property
    def euclidean(self) -> np.ndarray:
        """These methods measure distance in the data's own units, as scikit-learn does."""
        return np.full(self.survey.data.n_columns, self.survey.spreads.mean())

    def _find(self) -> MixtureParams:
        data, K = self.rows or self.survey.data, self.n_components
        if self.means is not None:
            return around(self.model, data, self.means, self.survey.spreads)
        if K == 1 and self.method in ("auto", "kmeans"):
            return around(self.model, data, self.survey.centre[None], self.survey.spreads)
        sample = self.seeding_rows(data)
        if self.method == "random":
            return self._from_random_responsibilities(sample)
        kmeans = KMeans(SPHERICAL, self.euclidean)
        if self.method == "random_from_data":
            centres = random_rows(sample, K, self.rng)
        else:
            centres = kmeans.seed(sample, K, self.rng)
        if self.method in ("kmeans", "auto"):
            for rows in [sample, data] if sample.n_rows < data.n_rows else [data]:
                centres = kmeans.refine(rows, centres, Stopping(max_iter=300, param_tol=1e-4))
            return around(self.model, data, centres, self.euclidean)
        weights, components = around(self.model, sample, centres, self.euclidean)
        return self.model.assemble(weights, centres, components.covariances)

    def _from_random_responsibilities(self, sample: Rows) -> MixtureParams:
        rows = sample.points().take(np.arange(sample.n_rows))
        whole = around(self.model, sample, rows[:1], self.euclidean).components
        shares = self.rng.random((sample.n_rows, self.n_components))
        shares /= shares.sum(axis=1, keepdims=True)
        if sample.weights is not None:
            shares *= sample.weights[:, None]
        counts = shares.sum(axis=0)
        means = whole.means + shares.T @ (rows - whole.means) / counts[:, None]
        shape = self.model.gaussian.structure.shape(*means.shape)
        covariances = np.broadcast_to(whole.covariances, shape).copy()
        return self.model.assemble(counts / counts.sum(), means, covariances)


def random_rows(data: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows drawn by weight, without repeats if there are enough."""
    keys = rng.exponential(size=data.n_rows)
    if data.weights is not None:
        keys /= data.weights
    return data.points().take(np.resize(np.argsort(keys), count))
