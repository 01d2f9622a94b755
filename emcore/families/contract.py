"""The values that pass between a family and the rest of emcore."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from emcore.families.base import Family
    from emcore.families.covariance import Structure

#: A component with less weight than this keeps its parameters.
EMPTY = 1e-300
#: Parameters by name. The first axis of each is the component.
Values = dict[str, np.ndarray]
#: A family's sums over rows. Those of disjoint rows add.
Sums = tuple[np.ndarray, ...]


class Evaluable(Protocol):
    """K components, as an executor sees them."""

    def kernel(self, module: ModuleType, weights: np.ndarray, X: Any, gaps: bool) -> Any:
        """The compiled E-step for `X`, or None for a family in NumPy. `gaps`: X may hold NaN."""

    def fits_float32(self) -> bool:
        """Whether float32 arithmetic can resolve them."""


class Components(Values):
    """The parameters of K components, with their family. They are never changed."""

    def __init__(self, family: "Family", values: Values, inner: Any = None) -> None:
        super().__init__(values)
        self.family = family
        #: What the family has derived from them.
        self.inner = inner

    def kernel(self, module: ModuleType, weights: np.ndarray, X: Any, gaps: bool) -> Any:
        return self.family.kernel(module, weights, self, X, gaps)

    def fits_float32(self) -> bool:
        return False


class Encoded(NamedTuple):
    """A table as a family reads it."""

    #: A copy that knows the table's columns.
    family: "Family"
    #: The matrix that it computes on.
    values: Any
    #: For each row, the part of the log-density that no parameter touches, if it is kept apart.
    base: np.ndarray | None = None


class Held(NamedTuple):
    """A fixed parameter."""

    #: For each component, whether it is held.
    mask: np.ndarray
    values: np.ndarray


class Scales(Protocol):
    """What a family may ask about the matrix that it is to be fitted to."""

    @property
    def centre(self) -> np.ndarray: ...

    @property
    def spreads(self) -> np.ndarray:
        """The variance of each column, or a stand-in for a constant one."""

    @property
    def n_observations(self) -> float: ...

    @property
    def n_threads(self) -> int: ...

    @property
    def eps(self) -> float: ...

    @property
    def sample(self) -> np.ndarray:
        """Some rows, with each gap filled by another value of its column."""

    def columns(self, start: int, stop: int, names: list[Any] | None = None) -> "Scales": ...

    def floor(self, structure: "Structure", n_components: int) -> np.ndarray: ...

    def redundant(self, dependent: bool) -> np.ndarray: ...

    def describe_redundant(self, dependent: bool) -> list[str]: ...

    def whole(self, structure: "Structure", floor: np.ndarray | None) -> Any: ...
