"""Covariance structures: how each is stored, floored and factorised.

Shapes follow scikit-learn. A *factor* is the upper-triangular U with U Uᵀ = Σ⁻¹, or 1/√variance.

A floor is a variance for each column. Raising a covariance to it, in the directions where it
falls short, is the exact M-step under the constraint Σ ⪰ diag(floor), so EM stays monotone.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from emcore import _native
from emcore.checks import as_floats, as_shaped, check_setting

# The tied kernel loses reach² roundings. These keep that loss near 1e-4 and 1e-11.
MAX_TIED_REACH = {4: 30.0, 8: 300.0}
#: A variance within this factor of the floor counts as at it.
NEAR = 2.0


class Factored(NamedTuple):
    covariances: np.ndarray
    factors: np.ndarray
    #: For each covariance, the number of directions at the floor; None if there are none.
    floored: np.ndarray | None


@dataclass(frozen=True)
class Structure(ABC):
    name: str
    #: Whether covariances have off-diagonal entries.
    matrices: bool
    #: Whether all components have the same covariance.
    shared: bool
    #: Whether its M-step ties the covariances that `free` would estimate apart.
    has_ties: ClassVar[bool] = False

    @abstractmethod
    def shape(self, n_components: int, d: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, n_components: int, d: int) -> int: ...

    @abstractmethod
    def clear_factors(
        self, covariances: np.ndarray, floor: np.ndarray | None, n_threads: int
    ) -> np.ndarray | None:
        """The factors, if every covariance is surely positive definite and clear of the floor."""

    @abstractmethod
    def _mend(self, covariances: np.ndarray, floor: np.ndarray | None, n_threads: int) -> Factored:
        """`factorize`, where `clear_factors` gave None."""

    @abstractmethod
    def square(self, factors: np.ndarray) -> np.ndarray:
        """U Uᵀ: precisions from their factors."""

    @abstractmethod
    def diagonals(self, values: np.ndarray) -> np.ndarray:
        """The diagonals of covariances or precisions, in a shape that broadcasts to (K, d)."""

    @abstractmethod
    def precision_diagonals(self, factors: np.ndarray) -> np.ndarray:
        """`diagonals(square(factors))`, at less cost."""

    @abstractmethod
    def from_variances(self, variances: np.ndarray, n_components: int) -> np.ndarray:
        """The same covariance for all components, as near to diag(variances) as can be."""

    @abstractmethod
    def outer(self, vectors: np.ndarray) -> np.ndarray:
        """v vᵀ of each row, in the shape of one component's covariance."""

    @abstractmethod
    def stretch(self, covariances: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """For each factor, the most times that a covariance exceeds its own in any direction."""

    @abstractmethod
    def whiten(self, vectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Row k in the standard deviations of component k."""

    @abstractmethod
    def colour(self, noise: np.ndarray, factors: np.ndarray, k: int) -> np.ndarray:
        """Rows of standard normal `noise`, given the covariance of component `k`."""

    @abstractmethod
    def kernel(
        self, module: ModuleType, weights: np.ndarray, means: np.ndarray, factors: np.ndarray
    ) -> Any:
        """The compiled E-step for these parameters."""

    @abstractmethod
    def pool(self, second: np.ndarray) -> np.ndarray:
        """Each component's second moments, (K, d, d) or (K, d), summed to this shape."""

    @abstractmethod
    def each(self, values: np.ndarray, n_components: int, d: int) -> np.ndarray:
        """Covariances or factors, one for each component: (K, d, d) if matrices, else (K, d)."""

    def log_determinants(self, factors: np.ndarray, n_components: int, d: int) -> np.ndarray:
        """Of each component's covariance."""
        each = self.each(factors, n_components, d)
        return -2 * np.log(each.diagonal(0, 1, 2) if self.matrices else each).sum(axis=1)

    def factorize(
        self, covariances: np.ndarray, floor: np.ndarray | None = None, n_threads: int = 1
    ) -> Factored:
        """Raises LinAlgError if, after any floor, a covariance is not positive definite."""
        factors = self.clear_factors(covariances, floor, n_threads)
        if factors is None:
            return self._mend(covariances, floor, n_threads)
        return Factored(covariances, factors, None)

    @property
    def free(self) -> "Structure":
        """The one that stores its covariances in the same way, and does not tie them."""
        return self

    @property
    def needs_floor_first(self) -> bool:
        """Whether `tie` divides by each component's own variances."""
        return False

    @property
    def hides_flatness(self) -> bool:
        """Whether `tie` stretches a component that is flat off the floor."""
        return False

    def tie(
        self,
        covariances: np.ndarray,
        counts: np.ndarray,
        near: np.ndarray,
        span: np.ndarray | None,
    ) -> np.ndarray:
        """The likeliest of this structure, from those of `free`. It may search from `near`.

        With `span`, only the directions of its orthonormal columns are tied.
        """
        return covariances

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Precisions from covariances, or the reverse."""
        return self.square(self.factorize(values).factors)

    def fit_floor(self, floor: np.ndarray, varies: np.ndarray) -> np.ndarray:
        """A floor for each column, adapted to this structure."""
        return floor


class Matrices(Structure):
    """Full or tied."""

    def shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (d, d) if self.shared else (n_components, d, d)

    def n_parameters(self, n_components: int, d: int) -> int:
        return (1 if self.shared else n_components) * d * (d + 1) // 2

    def clear_factors(
        self, covariances: np.ndarray, floor: np.ndarray | None, n_threads: int
    ) -> np.ndarray | None:
        factors, _, largest = _native.updates().factorize(covariances, floor, n_threads)
        return factors if largest < 1 / NEAR else None

    def _mend(self, covariances: np.ndarray, floor: np.ndarray | None, n_threads: int) -> Factored:
        factorize = _native.updates().factorize
        factors, pressures, _ = factorize(covariances, floor, n_threads)
        if floor is None or not np.isfinite(covariances).all():
            raise np.linalg.LinAlgError(_not_positive(pressures < 1, self.shared))
        d = len(floor)
        raised = covariances.reshape(-1, d, d).copy()
        floored = np.zeros(len(raised), int)
        low = np.flatnonzero(~(pressures < 1 / NEAR))
        raised[low], floored[low] = _raise_to_floor(raised[low], floor)
        for margin in 1e-14, 1e-12, 1e-10, None:
            mended, pressures, largest = factorize(raised[low], None, n_threads)
            if largest < 1:
                break
            failed = low[~(pressures < 1)]
            if margin is None:
                raise np.linalg.LinAlgError(f"component {failed[0]} is not positive definite")
            # Too wide in one direction for float64 to hold the floor in another.
            raised[failed] *= 1 + np.eye(d) * (margin * d)
            floored[failed] = np.maximum(floored[failed], 1)
        factors.reshape(-1, d, d)[low] = mended
        return Factored(raised.reshape(factors.shape), factors, floored if floored.any() else None)

    def square(self, factors: np.ndarray) -> np.ndarray:
        return factors @ factors.swapaxes(-1, -2)

    def diagonals(self, values: np.ndarray) -> np.ndarray:
        return values.diagonal(0, -2, -1)

    def precision_diagonals(self, factors: np.ndarray) -> np.ndarray:
        return np.einsum("...ij,...ij->...i", factors, factors)

    def from_variances(self, variances: np.ndarray, n_components: int) -> np.ndarray:
        return np.broadcast_to(np.diag(variances), self.shape(n_components, len(variances))).copy()

    def pool(self, second: np.ndarray) -> np.ndarray:
        second = second.reshape(-1, second.shape[1], second.shape[1])
        return second.sum(axis=0) if self.shared else np.ascontiguousarray(second)

    def each(self, values: np.ndarray, n_components: int, d: int) -> np.ndarray:
        return np.tile(values, (n_components, 1, 1)) if self.shared else values

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[:, :, None] * vectors[:, None, :]

    def stretch(self, covariances: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(factors.swapaxes(1, 2) @ covariances @ factors)[:, -1]

    def whiten(self, vectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return np.einsum("...i,...ij->...j", vectors, factors)

    def colour(self, noise: np.ndarray, factors: np.ndarray, k: int) -> np.ndarray:
        return noise @ np.linalg.inv(factors if self.shared else factors[k])

    def kernel(
        self, module: ModuleType, weights: np.ndarray, means: np.ndarray, factors: np.ndarray
    ) -> Any:
        if self.shared:
            kernel = module.Tied(weights, means, factors)
            if kernel.reach <= MAX_TIED_REACH[module.ITEMSIZE]:
                return kernel
        return module.Full(weights, means, factors)


@dataclass(frozen=True)
class Variances(Structure):
    """Diagonal or spherical."""

    by_column: bool

    def shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components, d) if self.by_column else (n_components,)

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components * (d if self.by_column else 1)

    def clear_factors(
        self, covariances: np.ndarray, floor: np.ndarray | None, n_threads: int
    ) -> np.ndarray | None:
        factors, largest = _native.updates().factorize_variances(covariances, floor)
        return factors if largest < 1 / NEAR else None

    def _mend(self, covariances: np.ndarray, floor: np.ndarray | None, n_threads: int) -> Factored:
        least = 0.0 if floor is None else floor if self.by_column else floor[0]
        floored = (~(covariances > NEAR * least)).reshape(len(covariances), -1).sum(axis=1)
        if floor is None or not np.isfinite(covariances).all():
            raise np.linalg.LinAlgError(_not_positive(floored == 0, self.shared))
        covariances = np.maximum(covariances, least)
        return Factored(covariances, 1 / np.sqrt(covariances), floored)

    def fit_floor(self, floor: np.ndarray, varies: np.ndarray) -> np.ndarray:
        if self.by_column or not varies.any():
            return floor
        # One variance serves all columns, so a constant one has no say.
        return np.full(len(floor), floor[varies].mean())

    def square(self, factors: np.ndarray) -> np.ndarray:
        return factors * factors

    def diagonals(self, values: np.ndarray) -> np.ndarray:
        return values if self.by_column else values[:, None]

    def precision_diagonals(self, factors: np.ndarray) -> np.ndarray:
        return self.diagonals(factors * factors)

    def from_variances(self, variances: np.ndarray, n_components: int) -> np.ndarray:
        shape = self.shape(n_components, len(variances))
        return np.full(shape, variances if self.by_column else variances.mean())

    def pool(self, second: np.ndarray) -> np.ndarray:
        second = second.diagonal(0, 1, 2).copy() if second.ndim == 3 else second
        return second if self.by_column else second.sum(axis=1)

    def each(self, values: np.ndarray, n_components: int, d: int) -> np.ndarray:
        return values if self.by_column else values[:, None].repeat(d, axis=1)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors**2 if self.by_column else (vectors**2).mean(axis=1)

    def stretch(self, covariances: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return self.diagonals(covariances * factors * factors).max(axis=1)

    def whiten(self, vectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return vectors * self.diagonals(factors)

    def colour(self, noise: np.ndarray, factors: np.ndarray, k: int) -> np.ndarray:
        return noise / factors[k]

    def kernel(
        self, module: ModuleType, weights: np.ndarray, means: np.ndarray, factors: np.ndarray
    ) -> Any:
        return module.Diagonal(weights, means, factors)


def as_positive_definite(
    name: str, value: Any, structure: Structure, n_components: int, d: int
) -> np.ndarray:
    """Covariances or precisions in the shape of `structure`."""
    values = as_floats(name, value, structure.shape(n_components, d))
    if structure.matrices:
        scale = np.sqrt(np.abs(structure.diagonals(values)))
        mirrored = values.swapaxes(-1, -2)
        uneven = np.abs(values - mirrored) > 1e-5 * scale[..., None] * scale[..., None, :]
        if uneven.any():
            place = np.argwhere(uneven)[0].tolist()
            raise ValueError(f"{name} should be symmetric, but is not at {place}.")
        values = (values + mirrored) / 2
    try:
        structure.factorize(values)
    except np.linalg.LinAlgError as error:
        raise ValueError(f"{name} is invalid: {error}.") from None
    return values


def as_covariances(
    name: str, value: Any, structure: Structure, n_components: int, d: int
) -> np.ndarray:
    """Axes of length 1 may be left out, and one number is that variance in every column."""
    if np.isscalar(value):
        value = structure.from_variances(np.full(d, as_floats(name, value, ())), n_components)
    value = as_shaped(name, value, structure.shape(n_components, d))
    return as_positive_definite(name, value, structure, n_components, d)


def _raise_to_floor(matrices: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the floor's units, raise eigenvalues below 1 to 1. Also counts them."""
    unit = np.outer(np.sqrt(floor), np.sqrt(floor))
    values, vectors = np.linalg.eigh(matrices / unit)
    lift = vectors * np.sqrt(np.maximum(1 - values, 0))[:, None, :]
    lift = lift @ lift.swapaxes(1, 2)
    return matrices + (lift + lift.swapaxes(1, 2)) * (0.5 * unit), (values < NEAR).sum(axis=1)


def _not_positive(valid: np.ndarray, shared: bool) -> str:
    owner = "the shared matrix" if shared else f"component {np.argmin(valid)}"
    return f"{owner} is not positive definite"


FULL = Matrices("full", matrices=True, shared=False)
TIED = Matrices("tied", matrices=True, shared=True)
DIAGONAL = Variances("diag", matrices=False, shared=False, by_column=True)
SPHERICAL = Variances("spherical", matrices=False, shared=False, by_column=False)
STRUCTURES: dict[str, Structure] = {s.name: s for s in (FULL, TIED, DIAGONAL, SPHERICAL)}


def find_structure(covariance_type: Any) -> Structure:
    if isinstance(covariance_type, Structure):
        return covariance_type
    check_setting("covariance_type", covariance_type, also=STRUCTURES)
    return STRUCTURES[covariance_type]
