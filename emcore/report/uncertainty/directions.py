"""The directions in which a model's parameters are free to move.

Each has a natural length: a standard deviation for a mean, the value itself for a rate. So steps
along them and the information about them are free of the data's units.
"""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from emcore.families import negative_binomial, student
from emcore.families.base import Family
from emcore.families.categorical import Categorical
from emcore.families.contract import Values
from emcore.families.covariance import NEAR
from emcore.families.domains import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX
from emcore.families.exponential import Exponential
from emcore.families.gamma import SHAPES, Gamma
from emcore.families.gaussian import Gaussian
from emcore.families.regression import Regression
from emcore.families.states import WEIGHTS
from emcore.models.hmm.model import HiddenMarkov
from emcore.report.nesting import leaves
from emcore.report.posed import Posed

#: The scales on which intervals are symmetric.
PLAIN, LOG, LOGIT = range(3)
#: A probability or rate below this is 0, whatever the data.
ZERO = 1e-90


class Direction(NamedTuple):
    #: The entries that it moves, and by how much. The first is the one that it stands for.
    at: np.ndarray
    by: np.ndarray
    #: "whitened" has the right length. "edge" has the distance to a bound, which like "scaled"
    #: may be too long. Of "unknown", only the data can tell the length.
    kind: str


class Root(NamedTuple):
    """Of a covariance."""

    #: The columns of L, with L Lᵀ = Σ but for the directions that rest on the floor.
    axes: np.ndarray
    #: The columns of the data that have a part in such a direction.
    resting: np.ndarray


def normal_of(family: Family) -> Gaussian | None:
    """The Gaussian that takes care of a family's covariances."""
    normal = getattr(family, "normal", family)
    return normal if isinstance(normal, Gaussian) else None


class Directions:
    """All parameters are one vector of entries, `theta`. `index` has each one's places in it."""

    def __init__(self, posed: Posed, values: Values) -> None:
        self.theta = np.concatenate(list(values.values()), axis=None)
        self.index: Values = {}
        for name, value in values.items():
            first = sum(at.size for at in self.index.values())
            self.index[name] = first + np.arange(value.size).reshape(value.shape)
        size = len(self.theta)
        self.fixed, self.boundary = np.zeros(size, bool), np.zeros(size, bool)
        self.scale = np.full(size, PLAIN)
        #: The entry that each one repeats, as a symmetric matrix's do; or itself.
        self.original = np.arange(size)
        self.found: list[Direction] = []
        #: The entries of each array of covariances whose structure ties the components.
        self.tied: list[np.ndarray] = []

        for name, held in posed.family.held.items():
            self.fixed[self.index[name][... if held.mask.all() else held.mask]] = True
        if isinstance(posed.model, HiddenMarkov):
            moves = np.vstack([self.index["start_probs"], self.index["transitions"]])
            self.fixed[moves] = ~posed.model.dynamics.free
            self._simplexes(moves)
        else:
            if (weights := posed.model.proportions.held) is not None:
                self.fixed[self.index["weights"]] = weights.mask
            self._simplexes(self.index["weights"])
        others = set(posed.family.shapes(1))
        for prefix, family in leaves(posed.family):
            self._family(family, {name: self.index[prefix + name] for name in family.shapes(1)})
            others -= {prefix + name for name in family.shapes(1)}
        for name in sorted(name for name in others if name.endswith(WEIGHTS)):
            self._simplexes(self.index[name])

    def _add(self, at: Any, by: Any, kind: str) -> None:
        places, amounts = np.ravel(at), np.ravel(by)
        if not self.fixed[places[0]]:
            self.found.append(Direction(places, amounts * ~self.fixed[places], kind))

    def _family(self, family: Family, index: Values) -> None:
        roots = None
        if (normal := normal_of(family)) is not None:
            located = index.get("means", index.get("coefficients"))
            assert located is not None
            count = located.size // (family.d * getattr(family, "p", 1))
            spreads = index.pop("covariances" if "covariances" in index else "scales")
            roots = self._covariances(normal, spreads, count)
        if isinstance(family, Regression):
            self._lines(family, index.pop("intercepts", None), index.pop("coefficients"), roots)
        elif roots is not None:
            for at, root in zip(index.pop("means").reshape(-1, family.d), roots, strict=True):
                self._locations(at, root, "whitened")
        elif isinstance(family, Gamma):
            self._gammas(index.pop("shapes").ravel(), index.pop("rates").ravel())
        for name, at in index.items():
            if family.domains.get(name) is not SIMPLEX:
                self._numbers(family, name, at)
                continue
            if isinstance(family, Categorical):
                self.fixed[at] |= ~family.real
            if (allowed := getattr(family, "allowed", None)) is not None:
                self.fixed[at] |= ~allowed
            self._simplexes(at)

    def _simplexes(self, index: np.ndarray) -> None:
        """Each probability moves at the expense of the largest."""
        self.scale[index] = LOGIT
        for row in index.reshape(-1, index.shape[-1]):
            free = row[~self.fixed[row]]
            if len(free) < 2:
                self.fixed[free] = True
                continue
            largest = free[self.theta[free].argmax()]
            for i in free[(free != largest) & (self.theta[free] > ZERO)]:
                self._add([i, largest], [self.theta[i], -self.theta[i]], "edge")

    def _numbers(self, family: Family, name: str, index: np.ndarray) -> None:
        domain, values = family.domains.get(name, REAL), self.theta[index]
        low, high = _limits(family, name)
        lengths, kind = np.where(values == 0, 1, np.abs(values)), "unknown"
        if domain is PROBABILITY:
            self.scale[index], lengths, kind = LOGIT, values * (1 - values), "edge"
        elif domain in (POSITIVE, NONNEGATIVE):
            self.scale[index], lengths = LOG, values
            kind = "scaled" if domain is POSITIVE else "edge"
        inside = (values > low * 1.001) & (values < high / 1.001)
        inside &= (lengths > ZERO) | (kind != "edge")
        for i, length in zip(index[inside], lengths[inside], strict=True):
            self._add(i, length, kind)

    def _gammas(self, shapes: np.ndarray, rates: np.ndarray) -> None:
        """A shape moves with its rate, since the data tells their ratio far better than either."""
        self.scale[shapes] = self.scale[rates] = LOG
        for pair in np.column_stack([shapes, rates]):
            if self.fixed[pair[0]] or 1.001 * SHAPES[0] < self.theta[pair[0]] < SHAPES[1] / 2:
                self._add(pair, self.theta[pair], "scaled")
                self._add(pair[1], self.theta[pair[1]], "scaled")

    def _covariances(self, normal: Gaussian, index: np.ndarray, count: int) -> list[Root]:
        """Returns a root for each of the `count` components, which may share theirs."""
        structure, d = normal.structure, normal.d
        width = d * d if structure.matrices else d if len(structure.shape(1, d)) > 1 else 1
        blocks, roots = index.reshape(-1, width), []
        for at in blocks:
            floor = None if self.fixed[at[0]] else normal.floor
            if structure.matrices:
                roots.append(self._matrix(at.reshape(d, d), floor))
                continue
            variances = self.theta[at]
            clear = variances > (0 if floor is None else NEAR * floor[:width])
            self.scale[at] = LOG
            for i in at[clear]:
                self._add(i, self.theta[i], "whitened")
            clear = np.broadcast_to(clear, d)
            roots.append(Root((np.eye(d) * np.sqrt(variances))[clear], ~clear))
        if structure.has_ties:
            self.tied.append(index.ravel())
            if any(root.resting.any() for root in roots):
                self.boundary[index] = True
                self.found = [one for one in self.found if one.at[0] not in index]
        return [root for root in roots for _ in range(count // len(blocks))]

    def _matrix(self, at: np.ndarray, floor: np.ndarray | None) -> Root:
        self.scale[at.diagonal()], self.original[at] = LOG, np.minimum(at, at.T)
        root, resting = np.linalg.cholesky(self.theta[at]), np.zeros(len(at), bool)
        if floor is not None:
            sd = np.sqrt(floor)[:, None]
            vectors, sizes, _ = np.linalg.svd(root / sd)
            if (low := sizes**2 < NEAR).any():
                resting = (np.abs(vectors[:, low]) > 1e-3).any(axis=1)
                self.boundary[at[resting]] = self.boundary[at[:, resting]] = True
                root = (sd * vectors * sizes)[:, ~low]
        for a, b in combinations_with_replacement(root.T, 2):
            self._add(at, (np.outer(a, b) + np.outer(b, a)) / 2, "whitened")
        return Root(root.T, resting)

    def _locations(self, at: np.ndarray, root: Root, kind: str) -> None:
        self.boundary[at[root.resting]] = True
        for axis in root.axes:
            self._add(at, axis, kind)

    def _lines(
        self,
        family: Regression,
        intercepts: np.ndarray | None,
        coefficients: np.ndarray,
        roots: list[Root] | None,
    ) -> None:
        """A line turns about the predictors' centre, so an offset in them costs no precision."""
        slopes, d = coefficients.reshape(-1, family.d, family.p), family.d
        for k, root in enumerate(roots or [Root(np.eye(d), np.zeros(d, bool))] * len(slopes)):
            self.boundary[slopes[k][root.resting]] = True
            level = None if intercepts is None else intercepts.reshape(-1, d)[k]
            if level is not None:
                self._locations(level, root, "scaled")
            for at, reach, centre in zip(slopes[k].T, family.reach, family.origin, strict=True):
                for axis in root.axes / reach:
                    if level is None:
                        self._add(at, axis, "scaled")
                    else:
                        self._add([at, level], [axis, -centre * axis], "scaled")


def _limits(family: Family, name: str) -> tuple[float | np.ndarray, float | np.ndarray]:
    """Those at which a built-in family's M-step stops."""
    if isinstance(family, student.StudentT):
        return student.DOFS
    if isinstance(family, negative_binomial.NegativeBinomial) and name == "dispersions":
        return negative_binomial.DISPERSIONS
    return family.bounds if isinstance(family, Exponential) else (-np.inf, np.inf)
