"""Families side by side, for tables whose columns are of different kinds."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, pairwise
from operator import is_
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from emcore.families.base import Family
from emcore.families.contract import Components, Encoded, Held, Scales, Sums, Values
from emcore.families.panels import side_by_side

if TYPE_CHECKING:
    from emcore.table import Table


class Part(NamedTuple):
    #: Of the names of its parameters.
    prefix: str
    family: Family
    #: The columns that it reads; None for all.
    keys: list[Any] | None
    #: Its columns in the matrix, and its arrays among the statistics.
    span: slice = slice(0)
    sums: slice = slice(0)

    def own(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        names = [(self.prefix + name, name) for name in self.family.shapes(1)]
        return {name: settings[full] for full, name in names if full in settings}


class Product(Family):
    """Groups of columns that are independent within a component, each with its own family.

    `Product(size=(Gaussian(), ["height", "weight"]), habit=(Categorical(), "smokes"))` has the
    parameters `size_means`, `size_covariances` and `habit_probs`. Columns are names or positions.
    Those that no part names are not used.
    """

    handles_missing = picks_columns = True

    def __init__(self, **parts: tuple[Family, Any]) -> None:
        if not parts:
            raise ValueError("Product needs parts, such as size=(Gaussian(), ['height']).")
        self.parts: list[Part] = []
        for name, part in parts.items():
            if not (isinstance(part, tuple) and len(part) == 2 and isinstance(part[0], Family)):
                raise ValueError(f"The part {name!r} must be (family, columns), but is {part!r}.")
            keys = [part[1]] if np.isscalar(part[1]) else list(part[1])
            if not keys or len(set(keys)) < len(keys):
                raise ValueError(f"The part {name!r} must name columns, each once, not {keys}.")
            self.parts.append(Part(f"{name}_", part[0], keys))

    def __repr__(self) -> str:
        shown = [f"{part.prefix[:-1]}=({part.family!r}, {part.keys!r})" for part in self.parts]
        return f"Product({', '.join(shown)})"

    def _mapped(self, change: Callable[[Part], Family], **attributes: Any) -> Self:
        parts = [part._replace(family=change(part)) for part in self.parts]
        columns = [column for part in parts for column in part.family.columns or ()]
        return self.using(parts=parts, columns=columns or None, **attributes)

    def _each(self, params: Components) -> Iterator[tuple[Part, Family, Any]]:
        return (
            (part, part.family, own) for part, own in zip(self.parts, params.inner, strict=True)
        )

    def _owner(self, name: str) -> tuple[Family, str]:
        return next((p.family, own) for p in self.parts for own in p.own({name: None}))

    def _joined(self, inner: list[Any]) -> Components:
        pairs = zip(self.parts, inner, strict=True)
        values = {p.prefix + n: v for p, own in pairs for n, v in p.family.named(own).items()}
        return Components(self, values, inner)

    def check_declarations(self) -> None:
        for part in self.parts:
            part.family.check_declarations()

    def references(self, *extras: str) -> list[str]:
        return [name for part in self.parts for name in part.family.references(*extras)]

    def inputs(self) -> list[Any]:
        each = (label for part in self.parts for label in part.family.inputs())
        return [label for label in dict.fromkeys(each) if label not in (self.columns or ())]

    def read(self, table: "Table") -> Encoded:
        read = [
            p.family.read(table if p.keys is None else table.select(p.keys)) for p in self.parts
        ]
        if any(issparse(one.values) for one in read):
            raise ValueError("A sparse matrix must be a Multinomial's alone. Use X.toarray().")
        edges = list(accumulate((one.values.shape[1] for one in read), initial=0))
        values = side_by_side(*(one.values for one in read))
        parts = []
        for part, one, (start, stop) in zip(self.parts, read, pairwise(edges), strict=True):
            parts.append(part._replace(family=one.family, span=slice(start, stop)))
        family = self.using(parts=parts)._mapped(lambda part: part.family)
        columns, bases = family.columns or [], [one.base for one in read if one.base is not None]
        if len(set(columns)) < len(columns):
            twice = next(column for column in columns if columns.count(column) > 1)
            raise ValueError(f"Column {twice!r} belongs to two parts of the Product.")
        return Encoded(family, values, np.sum(bases, axis=0) if bases else None)

    def _scales(self, scales: Scales, part: Part) -> Scales:
        return scales.columns(part.span.start, part.span.stop)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        family = self._mapped(lambda p: p.family.adapt(self._scales(scales, p), n_components))
        X, parts, start = scales.sample, [], 0
        for part in family.parts:
            rows, resp = X[:, part.span], np.ones((len(X), 1 + part.family.n_noise))
            stop = start + len(part.family.statistics(rows, resp, part.family.begin(rows, resp)))
            parts.append(part._replace(sums=slice(start, stop)))
            start = stop
        own = [part.family for part in parts]
        return family.using(
            parts=parts,
            flat=sum(one.flat for one in own),
            notes=[note for one in own for note in one.notes],
            has_outliers=any(one.has_outliers for one in own),
            overshoots=any(one.overshoots for one in own),
        )

    def infer(self, values: Mapping[str, Any]) -> Self:
        def infer(part: Part) -> Family:
            family, prefix = part.family, part.prefix
            own = {n.removeprefix(prefix): v for n, v in values.items() if n.startswith(prefix)}
            # One part's name may begin with another's.
            own = {n: v for n, v in own.items() if n in (family.domains or family.tails or own)}
            if family.columns is None and part.keys is not None:
                family = family.with_keys(part.keys)
            return family.infer(own)

        return self._mapped(infer)

    def constrain(self, held: Mapping[str, Held], prior: Mapping[str, Any], K: int) -> Self:
        return self._mapped(lambda p: p.family.constrain(p.own(held), p.own(prior), K), held=held)

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        priors = [(p, p.family.weak_prior(self._scales(scales, p), K)) for p in self.parts]
        return {part.prefix + name: value for part, own in priors for name, value in own.items()}

    def log_prior(self, params: Components) -> float:
        return sum(family.log_prior(own) for _, family, own in self._each(params))

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        return {p.prefix + n: s for p in self.parts for n, s in p.family.shapes(K).items()}

    def is_shared(self, name: str) -> bool:
        family, own = self._owner(name)
        return family.is_shared(own)

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        family, own = self._owner(name)
        return family.check(own, value, K, title)

    @property
    def n_tied(self) -> int:
        return sum(part.family.n_tied for part in self.parts)

    def n_free(self, name: str) -> int:
        family, own = self._owner(name)
        return family.n_free(own)

    def build(self, values: Values) -> Components:
        return self._joined([part.family.build(part.own(values)) for part in self.parts])

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Components, X: Any, gaps: bool
    ) -> Any:
        ones = np.ones(len(weights) - self.n_noise)
        kernels = [f.kernel(module, ones, own, X, gaps) for _, f, own in self._each(params)]
        return None if None in kernels else module.Joint(weights, kernels)

    def log_density(self, X: np.ndarray, params: Components) -> np.ndarray:
        return np.sum(
            [f.log_density(X[:, p.span], own) for p, f, own in self._each(params)], axis=0
        )

    def statistics(self, X: np.ndarray, resp: np.ndarray, params: Components) -> Sums:
        resp = resp[:, : resp.shape[1] - self.n_noise]
        each = (f.statistics(X[:, p.span], resp, own) for p, f, own in self._each(params))
        return tuple(array for arrays in each for array in arrays)

    def start(self, X: np.ndarray, resp: np.ndarray) -> Components:
        resp = resp[:, : resp.shape[1] - self.n_noise]
        return self._joined([part.family.begin(X[:, part.span], resp) for part in self.parts])

    def maximize(self, counts: np.ndarray, stats: Sums, params: Components) -> Components:
        counts = counts[: len(counts) - self.n_noise]
        return self._joined([f.update(counts, stats[p.sums], o) for p, f, o in self._each(params)])

    begin, update = start, maximize

    @property
    def has_vector(self) -> bool:
        return all(part.family.has_vector for part in self.parts)

    @property
    def has_gradient(self) -> bool:  # type: ignore[override]
        return all(part.family.has_gradient for part in self.parts)

    def flatten(self, params: Components) -> list[np.ndarray]:
        return [array for _, family, own in self._each(params) for array in family.flatten(own)]

    def _places(self, params: Components) -> list[slice]:
        sizes = [sum(a.size for a in f.flatten(own)) for _, f, own in self._each(params)]
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def unflatten(self, vector: np.ndarray, near: Components) -> Components | None:
        places = zip(self._places(near), self._each(near), strict=True)
        inner = [family.unflatten(vector[at], own) for at, (_, family, own) in places]
        return None if any(own is None for own in inner) else self._joined(inner)

    def gradient(
        self, counts: np.ndarray, stats: Sums, params: Any, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        counts = counts[: len(counts) - self.n_noise]
        for at, (part, family, own) in zip(self._places(params), self._each(params), strict=True):
            family.gradient(counts, stats[part.sums], own, em_step[at], out[at])

    def change(self, before: Components, after: Components) -> float:
        pairs = zip(self._each(before), after.inner, strict=True)
        return max(family.change(old, new) for (_, family, old), new in pairs)

    def loosened(self, params: Components, rows: np.ndarray) -> Components:
        rows = rows[: len(rows) - self.n_noise]
        inner = [family.loosened(own, rows) for _, family, own in self._each(params)]
        return params if all(map(is_, inner, params.inner)) else self._joined(inner)

    def features(self, X: Any) -> Any:
        blocks = [part.family.features(X[:, part.span]) for part in self.parts]
        if any(map(issparse, blocks)):
            return hstack([csr_array(block) for block in blocks], "csr")
        return np.hstack(blocks)

    @property
    def least_rows(self) -> int:
        return max(part.family.least_rows for part in self.parts)

    def informative(self, X: Any) -> np.ndarray | None:
        each = [part.family.informative(X[:, part.span]) for part in self.parts]
        shares = [share for share in each if share is not None]
        return np.min(shares, axis=0) if shares else None

    def degenerate(self, params: Components, rows: np.ndarray) -> np.ndarray:
        own_rows = rows[: len(rows) - self.n_noise]
        marks = [family.degenerate(own, own_rows) for _, family, own in self._each(params)]
        return np.append(np.any(marks, axis=0), np.zeros(self.n_noise, bool))

    def _split(self, Y: np.ndarray) -> list[np.ndarray]:
        return np.split(Y, np.cumsum([part.family.d for part in self.parts[:-1]], dtype=int), -1)

    def outcomes(self, table: "Table") -> np.ndarray:
        return np.hstack([part.family.outcomes(table) for part in self.parts])

    def decode(self, Y: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self.parts, self._split(Y), strict=True)
        return [column for part, own in pairs for column in part.family.decode(own)]

    def expected(
        self, table: "Table", Y: np.ndarray, params: Components, posterior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        means, variances = self._split(Y.copy()), self._split(np.zeros(Y.shape))
        for i, (_, family, own) in enumerate(self._each(params)):
            if np.isnan(means[i]).any():
                means[i], variances[i] = family.expected(table, means[i], own, posterior)
        return np.hstack(means), np.hstack(variances)

    def draw(
        self, table: "Table", Y: np.ndarray, params: Components, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        """A part whose predictors or trials are another's columns is drawn after that one."""
        columns = self._split(Y)
        waiting = dict(enumerate(self._each(params)))
        while waiting:
            pending = {
                column for _, family, _ in waiting.values() for column in family.columns or ()
            }
            ready = [i for i, (_, f, _) in waiting.items() if pending.isdisjoint(f.inputs())]
            if not ready:
                raise ValueError("The parts predict each other's columns, so none can be drawn.")
            for i in ready:
                _, family, own = waiting.pop(i)
                if (gaps := np.isnan(columns[i])).any():
                    drawn = family.draw(table, columns[i], own, labels, rng)
                    columns[i] = np.where(gaps, drawn, columns[i])
                    values = family.decode(columns[i]) if not family.numeric.all() else columns[i].T
                    table = table.with_drawn(dict(zip(family.columns or (), values, strict=False)))
        return np.hstack(columns)

    def reduce(self, params: Components, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        parts: list[Part] = []
        values: Values = {}
        places = zip(self._split(np.arange(self.d)), self._split(row), strict=True)
        for (part, family, own), (at, cells) in zip(self._each(params), places, strict=True):
            if local := [j - int(at[0]) for j in kept if j in at]:
                family, reduced = family.reduce(own, local, cells)
                parts.append(Part(part.prefix, family, part.keys and family.columns))
                values |= {part.prefix + name: value for name, value in reduced.items()}
        return self.using(parts=parts, held={})._mapped(lambda part: part.family), values

    def renamed(self, names: Mapping[Any, Any]) -> Self:
        parts = [p._replace(keys=p.keys and [names[key] for key in p.keys]) for p in self.parts]
        return self.using(parts=parts)._mapped(lambda part: part.family.renamed(names))

    def ranges(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        each = [p.family.ranges(own) for p, own in zip(self.parts, self._split(Y), strict=True)]
        low, high, whole = map(np.concatenate, zip(*each, strict=True))
        return low, high, whole

    @property
    def numeric(self) -> np.ndarray:
        return np.concatenate([part.family.numeric for part in self.parts])

    def counted(self, table: "Table", Y: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, self._split(Y), strict=True)
        return np.hstack([part.family.counted(table, own) for part, own in pairs])

    @property
    def is_censored(self) -> bool:  # type: ignore[override]
        return any(part.family.is_censored for part in self.parts)

    def categories_by_column(self) -> dict[Any, list[Any]]:
        return dict(item for p in self.parts for item in p.family.categories_by_column().items())
