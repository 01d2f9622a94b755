"""Student's t family: a normal whose precision varies from row to row."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import digamma, gammaln

from emcore import _native
from emcore.families import conditioning
from emcore.families.compiled import Compiled, ratio
from emcore.families.contract import EMPTY, Components, Encoded, Held, Scales, Sums, Values
from emcore.families.domains import POSITIVE, REAL
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians

if TYPE_CHECKING:
    from emcore.table import Table

#: At the upper bound a component is as good as normal.
DOFS = (0.2, 1000.0)
FIRST_DOF = 8.0
MAX_START_STEPS = 30
#: The normal's name for each parameter that it takes care of.
OF_NORMAL = {"means": "means", "scales": "covariances"}


class StudentT(Compiled):
    """Rows with heavy tails.

    Parameters: `means` (K, d); `scales`, in the shape of a Gaussian's covariances under the same
    `covariance_type`; and `dofs` (K,), the degrees of freedom.
    """

    domains = {"means": REAL, "scales": REAL, "dofs": POSITIVE}
    has_outliers = True

    def __init__(self, covariance_type: str = "full") -> None:
        self.covariance_type = covariance_type
        self.normal = Gaussian(covariance_type)

    def read(self, table: "Table") -> Encoded:
        family, X, _ = super().read(table)
        return Encoded(family.using(normal=self.normal.using(columns=table.labels)), X)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        normal = self.normal.adapt(scales, n_components)
        return self.using(normal=normal, flat=normal.flat, notes=normal.notes)

    @property
    def _dimensions(self) -> np.ndarray:
        """1 for each column, but 0 for a redundant one: it says nothing about a row's tail."""
        redundant = self.normal.redundant
        return np.ones(self.d) if redundant is None else 1.0 - redundant

    def infer(self, values: Mapping[str, Any]) -> Self:
        normal = self.normal.infer(values)
        return self.with_columns(normal.d, normal=normal)

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        shapes = self.normal.shapes(K)
        return {name: shapes[own] for name, own in OF_NORMAL.items()} | {"dofs": (K,)}

    def is_shared(self, name: str) -> bool:
        return self.normal.is_shared(OF_NORMAL.get(name, name))

    @property
    def n_tied(self) -> int:
        return self.normal.n_tied

    def n_free(self, name: str) -> int:
        return self.normal.n_free(OF_NORMAL[name]) if name in OF_NORMAL else 1

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        if name in OF_NORMAL:
            return self.normal.check(OF_NORMAL[name], value, K, title)
        return super().check(name, value, K, title)

    def constrain(self, held: Mapping[str, Held], prior: Mapping[str, Any], K: int) -> Self:
        if "dofs" in prior:
            self.check_prior("dofs", prior["dofs"], K)
        return self.using(held=held, normal=self.normal.constrain(_own(held), _own(prior), K))

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        # The variance of heavy tails says little about their scale.
        X = scales.sample
        core = np.clip(X, *np.quantile(X, [0.05, 0.95], axis=0)).var(axis=0)
        spreads = np.where(core > 0, core, self.normal.spreads)
        prior = self.normal.using(spreads=spreads).weak_prior(scales, K)
        return {name: prior[own] for name, own in OF_NORMAL.items()}

    def log_prior(self, params: Any) -> float:
        return self.normal.log_prior(params.inner)

    def guess(self, K: int) -> Values:
        means, scales = self.normal.guess(K).values()
        return {"means": means, "scales": scales, "dofs": np.full(K, FIRST_DOF)}

    def start(self, X: Any, resp: np.ndarray) -> Components:
        """Each step shrinks the pull of a far row by a constant factor, so it may take several."""
        counts, params = resp.sum(axis=0), self.build(self.guess(resp.shape[1]))
        for _ in range(MAX_START_STEPS):
            before = params.inner
            normal = self._normal_step(counts, self.statistics(X, resp, params), params)
            params = self._with(normal, params["dofs"])
            if self.normal.change(normal, before) < 1:
                break
        return params

    def build(self, values: Values) -> Components:
        return self._with(self.normal.components(values["means"], values["scales"]), values["dofs"])

    def _with(self, normal: Gaussians, dofs: np.ndarray) -> Components:
        values = {"means": normal.means, "scales": normal.covariances}
        return Components(self, values | {"dofs": self.hold("dofs", dofs)}, normal)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        normal, half = params.inner, params["dofs"][:, None] / 2
        seen = np.arange(self.d + 1) / 2
        logs = np.log(half)
        tables = np.array(
            [gammaln(half + seen) - gammaln(half) - seen * logs, digamma(half + seen) - logs]
        )
        arguments = weights, normal.means, normal.each_factor(), gaps, normal.pooled
        return module.Student(*arguments, params["dofs"], tables, self._dimensions)

    def _normal_step(self, counts: np.ndarray, stats: Sums, params: Any) -> Gaussians:
        estimated = self.normal.estimate(stats[2][:, 0].copy(), counts, stats[:2], params.inner)
        return self.normal.components(*estimated)

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Components:
        terms = np.zeros((len(counts), 3))
        terms[:, 0], terms[:, 1] = 1 + ratio(stats[2][:, 1], counts), 1
        halves = _native.updates().solve_shapes(terms, params["dofs"] / 2, DOFS[0] / 2, DOFS[1] / 2)
        dofs = np.where(counts > EMPTY, 2 * halves, params["dofs"])
        return self._with(self._normal_step(counts, stats, params), dofs)

    update = maximize

    def flatten(self, params: Any) -> list[np.ndarray]:
        """The likelihood is nearly linear in 1 / dof, and a normal lies at 0: hence its root."""
        return [params["means"], params["scales"], params["dofs"] ** -0.5]

    def unflatten(self, vector: np.ndarray, near: Any) -> Components | None:
        K = len(near["dofs"])
        normal = self.normal.unflatten(vector[:-K], near.inner)
        dofs = np.clip(np.maximum(vector[-K:] ** 2, 1e-9) ** -1, *DOFS)
        return None if normal is None else self._with(normal, dofs)

    def gradient(
        self, counts: np.ndarray, stats: Sums, params: Any, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        K, dofs = len(counts), params["dofs"]
        weights = stats[2][:, 0].copy()
        self.normal.gradient(weights, stats, params.inner, em_step[:-K], out[:-K], counts)
        score = counts * (np.log(dofs / 2) - digamma(dofs / 2) + 1) + stats[2][:, 1]
        out[-K:] = -score * dofs**1.5 * (em_step[-K:] != 0)

    def change(self, before: Any, after: Any) -> float:
        tails = np.abs(1 / after["dofs"] - 1 / before["dofs"]).max()
        return max(self.normal.change(before.inner, after.inner), tails)

    def features(self, X: Any) -> np.ndarray:
        """Far rows are drawn in, or each would seed a component of its own."""
        low, high = np.nanquantile(X[:: 1 + len(X) // 2000], [0.01, 0.99], axis=0)
        wide = np.where(high > low, 0.25 * (high - low), np.inf)
        return self.normal.features(np.clip(X, low - wide, high + wide))

    @property
    def least_rows(self) -> int:
        return self.normal.least_rows

    def cell_variances(self, params: Any) -> np.ndarray:
        return self.normal.cell_variances(params.inner)

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        return self.normal.degenerate(params.inner, rows)

    def moments(
        self, table: "Table", Y: np.ndarray, params: Any, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Given o values at squared distance δ, the rest is t with dof + o degrees of freedom,
        and the normal's conditional covariance times (dof + δ) / (dof + o) as its scale."""
        filled, dof = conditioning.fill(Y, params.inner, k), params["dofs"][k]
        left = dof + (~np.isnan(Y) @ self._dimensions)[:, None] - 2
        spread = filled.variances * (dof + filled.distances[:, None])
        return filled.values, np.divide(spread, left, np.full(Y.shape, np.inf), where=left > 0)

    def draw(
        self, table: "Table", Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        def stretch(k: int, distances: np.ndarray, seen: np.ndarray) -> np.ndarray:
            dof = params["dofs"][k]
            left = dof + seen @ self._dimensions
            return np.sqrt((dof + distances) / np.maximum(rng.chisquare(left), 1e-200))

        return conditioning.draw(Y, params.inner, labels, rng, stretch)

    def reduce(self, params: Any, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        normal, dofs, seen = params.inner, params["dofs"], ~np.isnan(row) @ self._dimensions
        means, scales = conditioning.reduce(normal, kept, row)
        kind = normal.structure.free.name
        if seen:
            if normal.structure.shared:
                kind, scales = "full", normal.structure.each(scales, *means.shape)
            rows = [conditioning.fill(row[None], normal, k) for k in range(len(dofs))]
            distances = np.concatenate([filled.distances for filled in rows])
            scales = (scales.T * (dofs + distances) / (dofs + seen)).T
        own = Gaussian(kind).using(redundant=self._dimensions[kept] == 0)
        family = self.keeping(kept, covariance_type=kind, normal=own)
        return family, {"means": means, "scales": scales, "dofs": dofs + seen}


def _own(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {OF_NORMAL[name]: value for name, value in settings.items() if name in OF_NORMAL}
