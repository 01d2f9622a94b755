"""mclust's covariance structures, which tie volume, shape or orientation between components.

Each letter of a name is for one of those: E if it is equal, V if it varies, and I if the shape is
round or the axes are the columns. Four names are scikit-learn's structures. The other ten store
their covariances as one of those does, and differ from it only in the M-step.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emcore import _native
from emcore.checks import check_setting
from emcore.families.covariance import (
    DIAGONAL,
    FULL,
    NEAR,
    SPHERICAL,
    STRUCTURES,
    TIED,
    Matrices,
    Structure,
    Variances,
)
from emcore.families.gaussians import Gaussians

#: In mclust's order, which runs from the fewest parameters to the most, roughly.
MCLUST = (
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE",
    "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV",
)  # fmt: skip
#: Up to this many columns, a call to LAPACK takes longer than Jacobi's method.
FEW_COLUMNS = 7


class Pattern(Structure):
    has_ties = True

    @property
    def free(self) -> Structure:
        return FULL if self.matrices else SPHERICAL if self.name[1] == "I" else DIAGONAL

    @property
    def needs_floor_first(self) -> bool:
        return "V" in self.name[:2]

    @property
    def hides_flatness(self) -> bool:
        return self.name in ("EVI", "EVV")

    def n_parameters(self, n_components: int, d: int) -> int:
        times = {"I": 0, "E": 1, "V": n_components}
        sizes = 1, d - 1, d * (d - 1) // 2
        return sum(times[letter] * size for letter, size in zip(self.name, sizes, strict=True))

    def tie(
        self,
        covariances: np.ndarray,
        counts: np.ndarray,
        near: np.ndarray,
        span: np.ndarray | None,
    ) -> np.ndarray:
        if span is None or self.name == "EII":
            return self._tie(covariances, counts, near)
        if not span.size:
            return covariances
        if not self.matrices:
            own = covariances @ span
            return covariances + (self._tie(own, counts, own) - own) @ span.T
        own, near = span.T @ covariances @ span, span.T @ near @ span
        change = span @ (self._tie(own, counts, near) - own) @ span.T
        return covariances + (change + change.swapaxes(1, 2)) / 2

    def _tie(self, covariances: np.ndarray, counts: np.ndarray, near: np.ndarray) -> np.ndarray:
        axes = None
        if self.name[2] == "V":
            axes = _principal_axes(covariances)
        elif self.matrices:
            # Matrices with common axes give them to any sum. An uneven one has no ties by symmetry.
            uneven = counts * np.sqrt(np.arange(2, 2 + len(counts)))
            axes = _principal_axes((uneven @ near.reshape(len(near), -1)).reshape(near[:1].shape))
        return _native.updates().tie(covariances, counts + 1e-200, self.name.encode(), axes)


@dataclass(frozen=True)
class TiedVariances(Pattern, Variances):
    pass


@dataclass(frozen=True)
class TiedMatrices(Pattern, Matrices):
    pass


def span_of(whole: Gaussians, floor: np.ndarray) -> np.ndarray:
    """The directions in which one component for all the data is clear of the floor.

    In the others every component is at the floor, which must have no say in volumes and shapes.
    """
    (covariance,), unit = whole.covariances, np.sqrt(floor)
    if not whole.structure.matrices:
        return np.eye(len(floor))[:, covariance > NEAR * floor]
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    flat = vectors[:, values < NEAR] / unit[:, None]
    return np.linalg.qr(flat, "complete")[0][:, flat.shape[1] :]


def _principal_axes(matrices: np.ndarray) -> np.ndarray:
    if matrices.shape[1] <= FEW_COLUMNS:
        return _native.updates().principal_axes(matrices)
    return np.ascontiguousarray(np.linalg.eigh(matrices)[1].swapaxes(1, 2))


def _structure(name: str) -> Structure:
    if same := {"VII": SPHERICAL, "VVI": DIAGONAL, "EEE": TIED, "VVV": FULL}.get(name):
        return same
    if name[2] == "I":
        return TiedVariances(name, matrices=False, shared=False, by_column=name[1] != "I")
    return TiedMatrices(name, matrices=True, shared=False)


EVERY_STRUCTURE = STRUCTURES | {name: _structure(name) for name in MCLUST}


def find_any_structure(covariance_type: Any) -> Structure:
    if isinstance(covariance_type, Structure):
        return covariance_type
    check_setting("covariance_type", covariance_type, also=EVERY_STRUCTURE)
    return EVERY_STRUCTURE[covariance_type]
