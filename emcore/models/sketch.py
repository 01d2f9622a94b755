"""Parameters from responsibilities: the one way to start that every family has."""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import issparse
from sklearn.utils.extmath import randomized_svd

from emcore.em.protocols import Collapse
from emcore.em.stopping import Stopping
from emcore.execute.memory import MemoryRows
from emcore.execute.rows import Rows
from emcore.families.covariance import DIAGONAL
from emcore.families.reading import centred
from emcore.models.kmeans import KMeans
from emcore.models.mixture import Mixture, MixtureParams

#: Wider features than this, and two for each component, are cut down to their main directions.
MAX_FEATURES = 24
FOLDS, CROSS_ROUNDS = 3, 3


class Sketch:
    """A few thousand rows, whose responsibilities are a matrix that can be edited.

    Such a matrix has a column for each of the K components, and none for noise.
    """

    def __init__(self, model: Mixture, data: Rows, K: int, rng: np.random.Generator) -> None:
        if not isinstance(data, MemoryRows):
            data = MemoryRows(data.take(np.arange(data.n_rows)), data.weights)
        self.model, self.data, self.K, self.rng = model, data, K, rng
        self.n, self.values = data.n_rows, data.values[:].astype(float, copy=False)
        self.weights = data.each_weight()
        self.known = np.flatnonzero(data.labels >= 0) if data.labels is not None else np.arange(0)

    @cached_property
    def points(self) -> np.ndarray:
        features, most = self.model.family.features(self.values), MAX_FEATURES + 2 * self.K
        if min(features.shape) > most:
            seed = int(self.rng.integers(2**31))
            axes, lengths, _ = randomized_svd(features, 2 * self.K + 6, n_iter=2, random_state=seed)
            features = axes * lengths
        return centred(features.toarray() if issparse(features) else features)

    def fit(self, model: Mixture, resp: np.ndarray, blur: float = 1.0) -> MixtureParams:
        """The M-step. Each component also gets `blur` rows' worth of all the data, so that none
        starts on a bound that EM could not leave. Noise takes what `resp` leaves of a row."""
        if model.family.n_noise:
            noise = np.maximum(1 - resp.sum(axis=1), 1e-3)
            resp = np.column_stack([resp + blur / self.n * self._central[:, None], noise])
        else:
            resp = resp + blur / self.n
        resp *= self.weights[:, None]
        try:
            components = model.family.begin(self.values, resp)
        except np.linalg.LinAlgError as error:
            raise Collapse(str(error)) from None
        return MixtureParams(model.proportions.maximize(resp.sum(axis=0)), components)

    def params(self, resp: np.ndarray, blur: float = 1.0, align: bool = True) -> MixtureParams:
        """`fit` for the model itself, where labels and fixed values tell the components apart."""
        if align and self.is_anchored:
            resp = resp[:, self.order(resp)]
        if len(self.known):
            resp = resp.copy()
            resp[self.known] = self.known_resp
        if self._memorises:
            return self._cross_fitted(resp)
        return self.fit(self.model, resp, blur)

    @cached_property
    def _memorises(self) -> bool:
        """Whether a component has so many probabilities that each row's own mark holds it there."""
        family = self.model.family
        size = sum(map(family.n_free, family.shapes(1)))
        return family.least_rows == 1 and size > max(32, 0.25 * self.n / self.K)

    def _cross_fitted(self, resp: np.ndarray) -> MixtureParams:
        """EM in which each part of the rows is placed by components fitted to the others."""
        resp, blur = resp.copy(), 0.2 * self.n / self.K
        for turn in range(FOLDS * CROSS_ROUNDS):
            rows = self._folds == turn % FOLDS
            others = self.fit(self.model, resp * ~rows[:, None], blur)
            resp[rows] = self.posterior(others)[rows]
        return self.fit(self.model, resp, blur)

    @cached_property
    def _folds(self) -> np.ndarray:
        return self.rng.integers(FOLDS, size=self.n)

    @property
    def is_anchored(self) -> bool:
        """Whether labels or fixed values tell the components apart."""
        return len(self.known) > 0 or self._is_held

    def order(self, resp: np.ndarray) -> np.ndarray:
        """For each component, the column that suits it."""
        return np.argsort(linear_sum_assignment(self._affinity(resp), maximize=True)[1])

    @property
    def _is_held(self) -> bool:
        return bool(self.model.family.held) or self.model.proportions.held is not None

    @cached_property
    def known_resp(self) -> np.ndarray:
        labels = self.known if self.data.labels is None else self.data.labels[self.known]
        return (labels[:, None] == np.arange(self.K)).astype(float)

    @cached_property
    def _held_logs(self) -> np.ndarray:
        """Under components that differ only in what is held."""
        alike = self.fit(self.model, np.full((self.n, self.K), 1 / self.K))
        return np.maximum(self.data.evaluate(*alike, "log_joint")[:, : self.K], -1e12)

    def _affinity(self, resp: np.ndarray) -> np.ndarray:
        """How well each column of `resp` would suit each component."""
        affinity = np.zeros((self.K, self.K))
        if self._is_held:
            affinity += (resp * self.weights[:, None]).T @ self._held_logs
            affinity /= np.ptp(affinity) + 1
        if len(self.known):
            affinity += resp[self.known].T @ self.known_resp
        return affinity

    def posterior(self, params: MixtureParams) -> np.ndarray:
        resp = self.data.evaluate(*params, "posterior")[:, : self.K].astype(float)
        if len(self.known):
            resp[self.known] = self.known_resp
        return resp

    def k_means(self, careful: bool = True, skew: float = 0.0) -> MixtureParams:
        """On the family's features. With `skew` they get random weights, since clusters may show
        in only some of them."""
        ordinary, width = self._ordinary(), self.points.shape[1]
        variances = np.full(width, self.points.var() or 1.0)
        if not ordinary.all():
            # Outliers have set the features' scales.
            variances = self.points[ordinary > 0].var(axis=0) + 1e-20 * variances
        variances *= np.exp(skew * self.rng.normal(size=width))
        kmeans, rows = KMeans(DIAGONAL, variances), MemoryRows(self.points, self.weights * ordinary)
        centres = kmeans.seed(rows, self.K, self.rng, greedy=careful)
        if careful:
            centres = kmeans.refine(rows, centres, Stopping(8, param_tol=1e-3))
        labels = rows.evaluate(*kmeans.mixture(centres), "labels")
        resp = np.eye(self.K)[labels]
        return self.params(resp * ordinary[:, None] if self.model.family.n_noise else resp)

    def _ordinary(self) -> np.ndarray:
        """1 for each row, but 0 for a random share of the loneliest, if outliers are expected."""
        family = self.model.family
        if not (family.n_noise or family.has_outliers):
            return np.ones(self.n)
        share = self.rng.uniform(0.05, 0.4 if family.n_noise else 0.15)
        return (self._loneliness <= 1 - share).astype(float)

    @property
    def _central(self) -> np.ndarray:
        """Even a little of an outlier would spoil a component."""
        return (self._loneliness <= 0.6) + 1e-30

    @cached_property
    def _loneliness(self) -> np.ndarray:
        """Each row's rank, from 0 to 1, by the distance to its neighbours."""
        others = self.points[self.rng.permutation(self.n)[: min(max(256, 24 * self.K), 1024)]]
        distances = (others**2).sum(axis=1) - 2 * self.points @ others.T
        rank = min(3, len(others) - 1)
        apart = np.partition(distances, rank, axis=1)[:, rank] + (self.points**2).sum(axis=1)
        return np.sort(apart).searchsorted(apart) / self.n

    def random_subsets(self) -> MixtureParams:
        """Each component fitted to a few rows, which may all lie on one thin line."""
        size = self.model.family.least_rows + self.rng.integers(2)
        keys = self.rng.exponential(size=self.n) / self.weights
        rows = np.resize(np.argsort(keys), (size, self.K))
        resp = np.zeros((self.n, self.K))
        resp[rows, np.arange(self.K)] = self.weights.mean() / self.weights[rows]
        blur = 10 ** self.rng.uniform(-4 if size > 2 else -1, 0.3)
        weights, components = self.params(resp, blur)
        return MixtureParams(self.model.proportions.hold(np.ones(len(weights))), components)

    def narrowed(self, params: MixtureParams) -> MixtureParams:
        """One component fitted anew to a few of its rows, while the others take the rest."""
        k, resp = self.rng.integers(self.K), self.posterior(params) + 1e-9
        keys = self.rng.exponential(size=self.n) / (self.weights * resp[:, k])
        rows = np.argsort(keys)[: self.model.family.least_rows]
        resp[:, k] = 0
        resp /= resp.sum(axis=1, keepdims=True) + 1e-300
        resp[rows, k] = self.weights.mean() / self.weights[rows]
        components = self.params(resp, 10 ** self.rng.uniform(-5, -1), align=False).components
        return MixtureParams(params.weights, components)

    def random_shares(self) -> MixtureParams:
        """Near the fit of one component, from where EM follows the data's main contrasts."""
        return self.params(self.rng.dirichlet(np.full(self.K, 0.3), self.n))

    def from_labels(self) -> MixtureParams:
        """The labelled rows alone shape the components."""
        guess = self.params(np.zeros((self.n, self.K)), align=False)
        even = self.model.proportions.hold(np.ones(len(guess.weights)))
        return self.params(self.posterior(MixtureParams(even, guess.components)), align=False)

    def matched(self, given: dict[str, np.ndarray]) -> MixtureParams:
        """Some parameters as given, and the others from the rows that those attract."""
        model = self.model

        def overlaid(params: MixtureParams) -> MixtureParams:
            values = model.family.named(params.components) | given
            return model.build(values.pop("weights", params.weights), values)

        if given.keys() <= {"weights"}:
            return overlaid(self.k_means())
        alike = overlaid(self.fit(model, np.full((self.n, self.K), 1 / self.K)))
        resp = self.posterior(alike)
        if np.ptp(resp, axis=0).max() < 0.5:
            # What is given, such as one spread for all, does not tell the components apart.
            return overlaid(self.k_means())
        labels = resp.argmax(axis=1)
        return overlaid(
            self.params(np.eye(self.K)[labels] * resp.sum(1, keepdims=True), align=False)
        )
