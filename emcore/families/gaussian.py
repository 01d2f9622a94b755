"""The Gaussian family."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore import _native
from emcore.checks import check_reference
from emcore.families import conditioning
from emcore.families.compiled import Compiled, shape_of
from emcore.families.contract import Encoded, Held, Scales, Sums, Values
from emcore.families.covariance import SPHERICAL, Factored, Structure, as_covariances
from emcore.families.domains import REAL
from emcore.families.gaussian_prior import MeanPrior, SpreadPrior
from emcore.families.gaussians import Gaussians
from emcore.families.panels import side_by_side
from emcore.families.patterns import find_any_structure, span_of
from emcore.families.reading import read_sides, standardized
from emcore.families.spurious import columns_that_count, redundancy_notes, spurious

if TYPE_CHECKING:
    from emcore.table import Table


class Gaussian(Compiled):
    """Normal rows. Parameters: `means` (K, d), and `covariances` in scikit-learn's shapes.

    `covariance_type` is "full", "tied", "diag", "spherical", or one of mclust's names from "EII"
    to "VVV". `censored` names the columns that say which values are censored; or pass `censored=`
    along with `X`.
    """

    domains = {"means": REAL, "covariances": REAL}
    extras = ("censored",)
    #: The least variance in each column's direction, or None.
    floor: np.ndarray | None = None
    #: Added to every variance after each M-step.
    ridge = 0.0
    n_threads = 1
    #: A bound on the relative error of the statistics.
    rounding = 1e-13
    #: The columns that make the data flat, if any do.
    redundant: np.ndarray | None = None
    #: For a structure with ties, if the data is flat: the directions in which it is not.
    span: np.ndarray | None = None
    centre: np.ndarray
    spreads: np.ndarray

    def __init__(
        self, covariance_type: Any = "full", censored: str | list[str] | None = None
    ) -> None:
        self.structure: Structure = find_any_structure(covariance_type)
        self.covariance_type = self.structure.name
        self.censored = check_reference("censored", censored, "censored")

    def read(self, table: "Table") -> Encoded:
        return self.encode(table.without(self.censored), table, self.censored)

    def encode(self, own: "Table", table: "Table", censored: Any) -> Encoded:
        """The values are `own`, and their sides come with `table`."""
        family, X = self.seeing(own), self.transformed(own)
        sides = read_sides(table, censored, X, self.columns is None)
        if sides is not None and self.structure.matrices and X.shape[1] > 1:
            raise ValueError(
                "Several censored columns must be independent within a component. Use "
                "covariance_type='diag', or give each its own family in a Product."
            )
        return Encoded(family.using(is_censored=sides is not None), side_by_side(X, sides))

    def transformed(self, table: "Table") -> np.ndarray:
        X = table.numbers()
        self.support.scan(X, table, self)
        return X

    def adapt(self, scales: Scales, n_components: int) -> Self:
        scales = scales.columns(0, self.d, self.columns)
        floor = scales.floor(self.structure, n_components)
        whole = scales.whole(self.structure, floor)
        floored = whole.floored
        family = self.using(
            floor=floor,
            flat=0,
            redundant=None,
            span=None,
            notes=(),
            centre=scales.centre,
            spreads=scales.spreads,
            n_threads=scales.n_threads,
            rounding=500 * scales.eps,
        )
        if floored is None or not floored[0]:
            return family
        matrices = self.structure.matrices
        return family.using(
            flat=int(floored[0]),
            redundant=scales.redundant(matrices),
            span=span_of(whole, floor) if self.n_tied else None,
            notes=redundancy_notes(scales, matrices),
        )

    def infer(self, values: Mapping[str, Any]) -> Self:
        shape = shape_of(values, "means")
        return self.with_columns(shape[1] if len(shape) > 1 else 1)

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        return {"means": (K, self.d), "covariances": self.structure.shape(K, self.d)}

    def is_shared(self, name: str) -> bool:
        return name == "covariances" and self.structure.shared

    def n_free(self, name: str) -> int:
        return self.d if name == "means" else self.structure.n_parameters(1, self.d) - self.n_tied

    @property
    def n_tied(self) -> int:
        return self.structure.n_parameters(0, self.d) if self.structure.has_ties else 0

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        if name == "means":
            return super().check(name, value, K, title)
        return as_covariances(title, value, self.structure, K, self.d)

    def constrain(self, held: Mapping[str, Held], prior: Mapping[str, Any], K: int) -> Self:
        family = super().constrain(held, prior, K)
        if self.n_tied and "covariances" in held and not held["covariances"].mask.all():
            raise ValueError(f"{self.structure.name} ties its covariances, so hold all or none.")
        if "covariances" not in held or self.floor is None:
            return family
        # The floor must leave alone what is held.
        precisions = self.structure.diagonals(self.structure.invert(held["covariances"].values))
        pressure = (precisions * self.floor).sum(axis=-1).max()
        return family.using(floor=self.floor / max(1, 10 * pressure))

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        if name == "means":
            return MeanPrior.given(value, self.d)
        return SpreadPrior.given(value, self.structure, self.d)

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        """Its mode is half the variance of a K-th of the data's volume, and it weighs d + 2 rows.

        A scale as small as Fraley & Raftery's (2007) predicts new rows worse than no prior does.
        """
        variances = (self.d + 2) / 2 * self.spreads / K ** (2 / self.d)
        scale = self.structure.from_variances(variances, 1)
        return {"means": (self.centre, 0.01), "covariances": (scale, 0)}

    def log_prior(self, params: Gaussians) -> float:
        return sum(part.log_density(params) for part in self.prior.values()) if self.prior else 0.0

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Gaussians, X: Any, gaps: bool
    ) -> Any:
        return params.kernel(module, weights, X, gaps)

    def guess(self, K: int) -> Values:
        spreads = self.structure.from_variances(self.spreads, K)
        return {"means": np.tile(self.centre, (K, 1)), "covariances": spreads}

    def build(self, values: Values) -> Gaussians:
        return self.components(values["means"], values["covariances"])

    def named(self, params: Gaussians) -> Values:
        return {"means": params.means, "covariances": params.covariances}

    def components(self, means: np.ndarray, covariances: np.ndarray) -> Gaussians:
        """Raises LinAlgError if a covariance is singular and there is no floor."""
        if self.held:
            means, covariances = self.hold("means", means), self.hold("covariances", covariances)
        return Gaussians(self.structure, means, *self._factorize(covariances), self.is_censored)

    def _factorize(self, covariances: np.ndarray) -> Factored:
        try:
            return self.structure.factorize(covariances, self.floor, self.n_threads)
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(f"the covariance of {error}") from None

    def maximize(self, counts: np.ndarray, stats: Sums, params: Gaussians) -> Gaussians:
        """The statistics are moments about the current means, since raw ones lose everything to
        a large offset. The second has the shape of the covariances."""
        if not self.structure.hides_flatness or self.held:
            return self.components(*self.estimate(counts, counts, stats, params))
        means, free, divisors = self._free_estimate(counts, counts, stats, params)
        free, _, floored = self._factorize(free)
        result = self.components(means, self.structure.tie(free, divisors, free, self.span))
        return result if floored is None else result._replace(floored=floored)

    update = maximize

    def estimate(
        self, counts: np.ndarray, divisors: np.ndarray, stats: Sums, current: Gaussians
    ) -> tuple[np.ndarray, np.ndarray]:
        """The M-step before the floor. `counts` divide first moments, and `divisors` second."""
        means, covariances, divisors = self._free_estimate(counts, divisors, stats, current)
        if not self.structure.has_ties:
            return means, covariances
        if self.structure.needs_floor_first:
            covariances = self._factorize(covariances).covariances
        return means, self.structure.tie(covariances, divisors, current.covariances, self.span)

    def _free_estimate(
        self, counts: np.ndarray, divisors: np.ndarray, stats: Sums, current: Gaussians
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Before any ties. Also gives the divisors with the prior's."""
        first, second = stats
        for part in self.prior.values():
            counts, divisors = part.add_counts(counts, divisors)
            first, second = part.add_moments(first, second, current)
        if "means" in self.held:
            first = first * ~self.held["means"].mask[:, None]
        means, covariances = _native.updates().estimate(
            counts,
            divisors,
            first,
            second,
            current.means,
            current.covariances,
            self.structure.matrices,
            self.structure.shared,
            self.ridge,
            self.rounding,
        )
        return means, covariances, divisors

    def flatten(self, params: Gaussians) -> list[np.ndarray]:
        return [params.means, params.covariances]

    def unflatten(self, vector: np.ndarray, near: Gaussians) -> Gaussians | None:
        size = near.means.size
        means = vector[:size].reshape(near.means.shape)
        covariances = vector[size:].reshape(near.covariances.shape)
        if self.structure.has_ties and not self.held.get("covariances"):
            if near.floored is None and self.structure.clear_factors(covariances, None, 1) is None:
                return None
            even = np.ones(len(means))
            covariances = self.structure.tie(covariances, even, near.covariances, self.span)
        # Only EM itself may take a component to the floor: a long step that lands there has
        # overshot, and the spike that it makes would never widen again.
        if near.floored is None:
            factors = self.structure.clear_factors(covariances, self.floor, self.n_threads)
            if factors is None:
                return None
            return Gaussians(near.structure, means, covariances, factors, None, near.censored)
        try:
            result = self.components(means, covariances)
        except np.linalg.LinAlgError:
            return None
        return result if result.floored is None or (result.floored <= near.floored).all() else None

    def gradient(
        self,
        counts: np.ndarray,
        stats: Sums,
        params: Gaussians,
        em_step: np.ndarray,
        out: np.ndarray,
        divisors: np.ndarray | None = None,
    ) -> None:
        divisors = counts if divisors is None else divisors
        for part in self.prior.values():
            counts, divisors = part.add_counts(counts, divisors)
        _native.updates().gaussian_gradient(
            counts,
            divisors,
            params.factors,
            em_step,
            out,
            params.means.shape[1],
            self.structure.matrices,
            self.structure.shared,
            self.n_threads,
        )

    def change(self, before: Gaussians, after: Gaussians) -> float:
        """The largest move of a mean or covariance, in standard deviations and their products."""
        sd = np.sqrt(self.structure.diagonals(before.covariances))
        unit = sd[..., None] * sd[..., None, :] if self.structure.matrices else before.covariances
        return max(
            (np.abs(after.means - before.means) / sd).max(),
            (np.abs(after.covariances - before.covariances) / unit).max(),
        )

    def features(self, X: Any) -> np.ndarray:
        X = X[:, : self.d]
        if self.structure.free == SPHERICAL:
            return standardized(X) * np.sqrt(self.spreads / self.spreads.mean())
        return standardized(X)

    @property
    def least_rows(self) -> int:
        return columns_that_count(self.structure, self.d) + 2

    @property
    def can_collapse(self) -> bool:
        held = self.held.get("covariances")
        return "covariances" not in self.prior and (held is None or not held.mask.all())

    def informative(self, X: Any) -> np.ndarray | None:
        return self.exact_shares(X) if self.is_censored else None

    def exact_shares(self, X: Any) -> np.ndarray:
        exact = ~np.isnan(X[:, : self.d])
        if self.is_censored:
            exact &= X[:, self.d : 2 * self.d] == 0
        return exact.mean(axis=1)

    def cell_variances(self, params: Gaussians) -> np.ndarray:
        return np.broadcast_to(params.structure.diagonals(params.covariances), params.means.shape)

    def degenerate(self, params: Gaussians, rows: np.ndarray) -> np.ndarray:
        if not self.can_collapse:
            return rows < 0.5
        return spurious(params, rows, params.floored, self.flat)

    def moments(
        self, table: "Table", Y: np.ndarray, params: Gaussians, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        filled = conditioning.fill(Y, params, k)
        return filled.values, filled.variances

    def draw(
        self, table: "Table", Y: np.ndarray, params: Gaussians, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        return conditioning.draw(Y, params, labels, rng)

    def reduce(self, params: Gaussians, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        means, covariances = conditioning.reduce(params, kept, row)
        return self.keeping(kept), {"means": means, "covariances": covariances}

    def keeping(self, kept: list[int], **attributes: Any) -> Self:
        # What ties all columns need not hold for some.
        free = self.structure.free
        attributes |= {"structure": free, "covariance_type": free.name}
        return super().keeping(kept, floor=None, redundant=None, is_censored=False, **attributes)
