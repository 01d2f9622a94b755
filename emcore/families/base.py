"""The contract of a family, and all that follows from its four required methods."""

from collections.abc import Mapping, Sequence
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.checks import as_shaped
from emcore.families.columns import Columns
from emcore.families.contract import EMPTY, Components, Encoded, Held, Scales, Sums, Values
from emcore.families.domains import REAL, SIMPLEX, Domain
from emcore.families.reading import ANY, Support, refuse_cells, standardized

if TYPE_CHECKING:
    from emcore.table import Table


class Family(Columns):
    """A distribution for K components at once.

    A family of your own defines `log_density`, `statistics`, `maximize` and `sample`. Its
    parameters are a dict of float arrays whose first axis is the component. No method may change
    its arguments. `emcore.testing.check_family` checks the rest.
    """

    #: The domain of every parameter. With them, fits are accelerated and given values checked.
    domains: Mapping[str, Domain] = {}
    #: The values that the data may take. Others are refused, with their row and column.
    support: Support = ANY
    #: Whether `log_density` and `statistics` leave out cells that are NaN.
    handles_missing = False
    #: Whether columns are independent within a component, and the second axis of each parameter.
    columnwise = False

    def log_density(self, X: np.ndarray, params: Any) -> np.ndarray:
        """Of each row under each component, (n, K), with all constants."""
        raise self._lacks("log_density")

    def statistics(self, X: np.ndarray, resp: np.ndarray, params: Any) -> Sums:
        """Sums over rows under the weights `resp`, (n, K). At a start, `params` is None."""
        raise self._lacks("statistics")

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Any:
        """The M-step, from the column sums of `resp` and the statistics."""
        raise self._lacks("maximize")

    def start(self, X: np.ndarray, resp: np.ndarray) -> Any:
        """Parameters from weights alone. Override it if the steps above need `params`."""
        return self.maximize(resp.sum(axis=0), self.statistics(X, resp, None), None)

    def hold(self, name: str, values: np.ndarray) -> np.ndarray:
        """`values` of a parameter, but for those in `fixed=`.

        Call it in `maximize` on each parameter that a later one depends on.
        """
        if name not in self.held:
            return values
        mask, held = self.held[name]
        return held if mask.all() else np.where(mask, held.T, values.T).T.copy()

    # What a fit has told this copy of the family.

    held: Mapping[str, Held] = {}
    #: The hyperparameters, by the name of the parameter.
    prior: Mapping[str, Any] = {}
    #: The shape of each parameter for one component.
    tails: Mapping[str, tuple[int, ...]] = {}

    # The rest has a default that serves a family in NumPy, and built-in families override it.

    has_gradient = False
    #: Whether its components have rows far from all others.
    has_outliers = False
    #: Whether its M-step is a Newton step, which may be too long.
    overshoots = False
    #: Whether its M-step never lowers the likelihood plus `log_prior`. If not, steps are plain.
    monotone = True
    #: What the user should be told about the data that it is adapted to.
    notes: Sequence[str] = ()
    #: The directions in which that data as a whole is at the floor.
    flat = 0
    #: The components that follow the family's own, and have no parameters.
    n_noise = 0

    def check_declarations(self) -> None:
        if not all(isinstance(domain, Domain) for domain in self.domains.values()):
            raise TypeError(f"The domains of {self!r} must be such as emcore.families.POSITIVE.")
        if not isinstance(self.support, Support):
            raise TypeError(f"The support of {self!r} must be an emcore.families.Support.")

    def read(self, table: "Table") -> Encoded:
        """Check and encode a table: the first that it sees, or one with the same columns."""
        X = table.numbers()
        self.support.scan(X, table, self)
        if not self.handles_missing and X.dtype.kind == "f":
            refuse_cells(np.isnan(X), X, table, f"{self!r} does not handle missing values")
        return Encoded(self.seeing(table), X)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        """A copy that can be fitted to this data."""
        X = scales.sample
        with np.errstate(all="ignore"):
            family = self.infer(self._started(X, np.ones((len(X), 1))))
        for name, tail in family.tails.items() if self.columnwise else ():
            if tail[:1] != (self.d,):
                raise TypeError(f"{self!r} is columnwise, so {name!r} needs an axis of columns.")
        return family

    def infer(self, values: Mapping[str, Any]) -> Self:
        """A copy whose shapes are those of these parameters."""
        if self.domains and self.domains.keys() != values.keys():
            raise TypeError(f"{self!r} has the domains {list(self.domains)}, not {list(values)}.")
        tails = {name: np.shape(value)[1:] for name, value in values.items()}
        columns = self.columns
        if self.columnwise and columns is None:
            tails = {name: tail or (1,) for name, tail in tails.items()}
            columns = list(range(next(iter(tails.values()))[0]))
        return self.using(tails=tails, columns=columns)

    def constrain(self, held: Mapping[str, Held], prior: Mapping[str, Any], K: int) -> Self:
        """A copy with fixed parameters, and the prior as the user gave it."""
        return self.using(
            held=held, prior={name: self.check_prior(name, prior[name], K) for name in prior}
        )

    def strictly(self, strict: bool = True) -> Self:
        """A copy in which a probability of 0 rules a state out, if the family can offer that."""
        return self

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        raise ValueError(f"{self!r} has no conjugate prior for {name!r}.")

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        """What `prior="auto"` stands for."""
        return {}

    def log_prior(self, params: Any) -> float:
        """Up to a constant."""
        return 0.0

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        return {name: (K, *tail) for name, tail in self.tails.items()}

    def is_shared(self, name: str) -> bool:
        """Whether all components have one value of a parameter."""
        return False

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        """A user's value of a parameter, which errors call `title`."""
        values = as_shaped(title, value, self.shapes(K)[name])
        return self.domains.get(name, REAL).check(title, values)

    def n_free(self, name: str) -> int:
        """The free numbers in one component's value of a parameter."""
        shape = self.shapes(1)[name]
        return prod(shape) - (prod(shape[:-1]) if self.domains.get(name) is SIMPLEX else 0)

    @property
    def n_tied(self) -> int:
        """The free numbers that tie components together, beyond those that `n_free` counts."""
        return 0

    def build(self, values: Values) -> Any:
        """Components from valid parameters. It may raise LinAlgError."""
        return Components(self, {name: self.hold(name, values[name]) for name in values})

    def named(self, params: Any) -> Values:
        return dict(params)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        return None

    def begin(self, X: Any, resp: np.ndarray) -> Any:
        """`start`, as components. Raises LinAlgError if they are not valid."""
        with np.errstate(all="ignore"):
            return self._settled(self._started(X.astype(float), resp))

    def _started(self, X: np.ndarray, resp: np.ndarray) -> Values:
        try:
            values = self.start(X, resp)
        except TypeError as error:
            if "NoneType" not in str(error):
                raise
            raise TypeError(
                f"{self!r} reads params, which is None at a start. Give it a method "
                "start(X, resp) that returns parameters."
            ) from error
        if not isinstance(values, Mapping):
            raise TypeError(f"{self!r}.maximize must return a dict, not {type(values).__name__}.")
        return dict(values)

    def update(self, counts: np.ndarray, stats: Sums, params: Any) -> Any:
        """`maximize`, as components. One with no weight keeps its parameters."""
        with np.errstate(all="ignore"):
            values = self.maximize(counts, stats, params)
        if counts.min() <= EMPTY:
            values = {n: np.where(counts > EMPTY, values[n].T, params[n].T).T for n in values}
        return self._settled(values)

    def _settled(self, values: Values) -> Any:
        params = self.build({n: np.ascontiguousarray(v, dtype=float) for n, v in values.items()})
        for name, value in params.items():
            domain = self.domains.get(name, REAL)
            if not (np.isfinite(value).all() and domain.contains(value).all()):
                raise np.linalg.LinAlgError(
                    f"{self!r} gave {name!r} a value that is not {domain.description}"
                )
        return params

    @property
    def has_vector(self) -> bool:
        return self.domains.keys() >= self.shapes(1).keys()

    def flatten(self, params: Any) -> list[np.ndarray]:
        """The parameters in coordinates along which it makes sense to extrapolate."""
        return [self.domains[name].free(params[name]) for name in self.shapes(1)]

    def unflatten(self, vector: np.ndarray, near: Any) -> Any | None:
        """None unless they are valid."""
        values = {}
        with np.errstate(all="ignore"):
            for name in self.shapes(1):
                size, shape = near[name].size, near[name].shape
                values[name] = self.domains[name].bound(vector[:size].reshape(shape))
                vector = vector[size:]
        try:
            limited = self.limit(values, near)
            return None if limited is None else self._settled(limited)
        except np.linalg.LinAlgError:
            return None

    def limit(self, values: Values, near: Any) -> Values | None:
        """The end of a long step, kept within the M-step's bounds, or None to refuse it."""
        return values

    def gradient(
        self, counts: np.ndarray, stats: Sums, params: Any, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        """Of the objective by the flat parameters, into `out`, which holds zeros."""
        raise NotImplementedError

    def change(self, before: Any, after: Any) -> float:
        """The largest move of a parameter, relative to its size or its range."""
        return max(
            np.abs(after[name] - old).max() / (np.abs(old).max() or 1.0)
            for name, old in before.items()
        )

    def loosened(self, params: Any, rows: np.ndarray) -> Any:
        """Off the bounds that EM cannot leave. `params` itself if it is on none."""
        values, moved = self.named(params), False
        for name, old in self.named(params).items():
            if loosen := self.domains.get(name, REAL).loosen:
                values[name] = self.hold(name, loosen(old, rows / rows.sum(), rows))
                moved |= not np.allclose(values[name], old, rtol=1e-9, atol=1e-14)
        return self.build(values) if moved else params

    def features(self, X: Any) -> Any:
        """Rows as finite points, such that those of one component lie near each other."""
        return standardized(X)

    @property
    def least_rows(self) -> int:
        """The fewest that a component can be fitted to."""
        return 2

    def informative(self, X: Any) -> np.ndarray | None:
        """The share of each row that keeps a component from collapsing, unless that is all."""
        return None

    def cell_variances(self, params: Any) -> np.ndarray | None:
        """Of a family whose density has no bound: each component's variance in each column of its
        matrix, (K, d)."""
        return None

    def degenerate(self, params: Any, rows: np.ndarray) -> np.ndarray:
        """Which components are collapsed or spurious, given the rows that each holds."""
        return rows < 0.75 * self.least_rows
