"""The base of `Mixed`: how its components are stored, and its side that faces the user's table.

The inner family computes on *blocks* of whole states. One block holds them all, unless that
family shares a parameter: then each state is a block, so that the sharing ends with the state.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from emcore.families.base import Family
from emcore.families.contract import Components, Encoded, Values
from emcore.table import Table

WEIGHTS = "mix_weights"
#: What the inner family says of itself holds for the whole.
MIRRORED = (
    "columns", "extras", "flat", "handles_missing", "has_gradient", "has_outliers", "is_censored",
    "models_y", "notes", "overshoots", "picks_columns", "support",
)  # fmt: skip


class Block(NamedTuple):
    states: slice
    family: Family


class States(Family):
    family: Family
    n_mix: int
    #: The inner family for each block, if anything is held or has a prior.
    constrained: tuple[Family, ...] = ()
    #: The columns that it was given to read: in a Product, not all of the table's.
    keys: list[Any] | None = None

    def _around(self, family: Family) -> Self:
        if WEIGHTS in family.shapes(1):
            raise ValueError(f"Mixed has its own {WEIGHTS}. Rename that parameter of {family!r}.")
        return self.using(family=family, **{name: getattr(family, name) for name in MIRRORED})

    def _blocks(self, K: int) -> list[Block]:
        apart = any(map(self.family.is_shared, self.family.shapes(1)))
        states = [slice(k, k + 1) for k in range(K)] if apart else [slice(0, K)]
        families = self.constrained or (self.family,) * len(states)
        return [Block(*pair) for pair in zip(states, families, strict=True)]

    def _each(self, params: Components) -> Iterator[tuple[slice, Family, Any]]:
        pairs = zip(self._blocks(len(params[WEIGHTS])), params.inner, strict=True)
        return ((*block, own) for block, own in pairs)

    def _inner(self, name: str, value: np.ndarray, states: slice) -> np.ndarray:
        """Some states' value of a parameter, in the inner family's shape."""
        if self.family.is_shared(name):
            return value[states.start]
        return value[states].reshape(-1, *value.shape[2:])

    def _outer(self, weights: np.ndarray, each: list[Values]) -> Values:
        """From the parameters of each block."""
        values = {WEIGHTS: weights}
        for name, shape in self.shapes(len(weights)).items():
            if name != WEIGHTS:
                values[name] = np.array([own[name] for own in each]).reshape(shape)
        return values

    def _joined(self, weights: np.ndarray, inner: list[Any]) -> Components:
        each = [self.family.named(own) for own in inner]
        return Components(self, self._outer(self.hold(WEIGHTS, weights), each), inner)

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        inner = self.family.shapes(self.n_mix)
        return {WEIGHTS: (K, self.n_mix)} | {name: (K, *shape) for name, shape in inner.items()}

    def _built(self, family: Family, values: Values, states: slice) -> Any:
        return family.build({n: self._inner(n, values[n], states) for n in family.shapes(1)})

    def build(self, values: Values) -> Components:
        weights = values[WEIGHTS]
        inner = [self._built(family, values, at) for at, family in self._blocks(len(weights))]
        return self._joined(weights, inner)

    def _pooled(self, X: Any, params: Components) -> tuple[np.ndarray, np.ndarray]:
        """The log-density under each state (n, K), and its components' shares (n, K, n_mix)."""
        logs = np.hstack([family.log_density(X, own) for _, family, own in self._each(params)])
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = logs.reshape(len(logs), -1, self.n_mix) + np.log(params[WEIGHTS])
            tops = logs.max(axis=2, keepdims=True)
            # A row that a state cannot produce has no shares there.
            odds = np.exp(logs - np.where(np.isfinite(tops), tops, 0))
            totals = np.maximum(odds.sum(axis=2, keepdims=True), 1)
            return (tops + np.log(totals))[:, :, 0], odds / totals

    def read(self, table: Table) -> Encoded:
        family, values, base = self.family.read(table)
        return Encoded(self._around(family).using(keys=table.labels), values, base)

    def _shares(self, table: Table, Y: np.ndarray, params: Components) -> np.ndarray:
        """The chance of each component within each state, given what is seen of a row."""
        if np.isnan(Y).all():
            return np.broadcast_to(params[WEIGHTS], (len(Y), *params[WEIGHTS].shape))
        # What a Product has drawn did not count towards the state either.
        seen = table.with_drawn({})
        seen.drawn = {}
        reader, X, _ = self.read(seen if self.keys is None else seen.select(self.keys))
        assert isinstance(reader, States)
        shares = reader._pooled(X[:].astype(float), reader.build(params))[1]
        return np.where(shares.any(axis=2, keepdims=True), shares, params[WEIGHTS])

    def moments(
        self, table: Table, Y: np.ndarray, params: Components, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        alone = self.constrain({}, {}, 1)
        own = alone.build({name: value[k : k + 1] for name, value in params.items()})
        return alone.family.expected(table, Y, own.inner[0], alone._shares(table, Y, own)[:, 0])

    def expected(
        self, table: Table, Y: np.ndarray, params: Components, posterior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        def at_once(inner: Any) -> tuple[np.ndarray, np.ndarray]:
            joint = posterior[:, :, None] * self._shares(table, Y, params)
            return self.family.expected(table, Y, inner, joint.reshape(len(Y), -1))

        if len(params.inner) == 1:
            return at_once(params.inner[0])
        mean, variance = super().expected(table, Y, params, posterior)
        if not (numeric := self.numeric).all():
            # The likeliest label cannot be pooled state by state. No shared parameter bears on it.
            flat = self._built(self.family, params, slice(0, posterior.shape[1]))
            mean, variance = np.where(numeric, (mean, variance), at_once(flat))
        return mean, variance

    def draw(
        self, table: Table, Y: np.ndarray, params: Components, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        running = self._shares(table, Y, params)[np.arange(len(Y)), labels].cumsum(axis=1)
        within = (running[:, :-1] <= rng.random((len(Y), 1)) * running[:, -1:]).sum(axis=1)
        if len(params.inner) == 1:
            return self.family.draw(table, Y, params.inner[0], labels * self.n_mix + within, rng)
        drawn = np.empty(Y.shape)
        for k in np.unique(labels):
            rows = np.flatnonzero(labels == k)
            part = table.take(rows)
            part.drawn = {key: column[rows] for key, column in table.drawn.items()}
            drawn[rows] = self.family.draw(part, Y[rows], params.inner[k], within[rows], rng)
        return drawn

    def reduce(self, params: Components, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        each = [self.family.reduce(own, kept, row) for own in params.inner]
        weights = params[WEIGHTS] if np.isnan(row).all() else self._given(params, row)
        reduced = self.constrain({}, {}, len(weights))._around(each[0][0].infer(each[0][1]))
        return reduced.using(keys=None), reduced._outer(weights, [values for _, values in each])

    def _given(self, params: Components, row: np.ndarray) -> np.ndarray:
        """The weights within each state, given the cells of `row` that are not NaN."""
        at = np.flatnonzero(~np.isnan(row)).tolist()
        known, values = self.reduce(params, at, np.full(len(row), np.nan))
        if names := known.references():
            raise ValueError(f"{self!r} cannot be conditioned on values that need {names}.")
        cells = [column[0] for column in known.decode(row[None, at])]
        table = Table(np.fromiter(cells, object)[None], "values")
        table.labels = list(known.columns or ())
        return known._shares(table, row[None, at], known.build(values))[0]

    # The columns are the inner family's.

    def check_declarations(self) -> None:
        self.family.check_declarations()

    def renamed(self, names: Mapping[Any, Any]) -> Self:
        return self._around(self.family.renamed(names)).using(keys=None)

    def with_keys(self, keys: list[Any]) -> Self:
        return self._around(self.family.with_keys(keys))

    def references(self, *extras: str) -> list[str]:
        return self.family.references(*extras)

    def inputs(self) -> list[Any]:
        return self.family.inputs()

    def outcomes(self, table: Table) -> np.ndarray:
        return self.family.outcomes(table)

    def decode(self, Y: np.ndarray) -> list[np.ndarray]:
        return self.family.decode(Y)

    def categories_by_column(self) -> dict[Any, list[Any]]:
        return self.family.categories_by_column()

    @property
    def numeric(self) -> np.ndarray:
        return self.family.numeric

    def counted(self, table: Table, Y: np.ndarray) -> np.ndarray:
        return self.family.counted(table, Y)

    def ranges(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.family.ranges(Y)
