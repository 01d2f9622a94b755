"""The categorical family: latent class analysis."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import csr_array

from emcore.checks import name_column
from emcore.families.codes import small_codes, starts_of
from emcore.families.compiled import WithShares, log_of, ratio, safe_log, shape_of
from emcore.families.contract import Encoded, Scales, Sums, Values

if TYPE_CHECKING:
    from emcore.table import Table

MAX_CATEGORIES = 50_000
#: Whole numbers up to this are read in place, and in a single column up to this.
MAX_DIRECT, DIRECT_ENTRIES = 63, 4095
GAP = 2**16 - 1


class Categorical(WithShares):
    """Labels of any kind, independent across columns. Parameter: `probs` (K, d, most categories).

    `probs[k, j, c]` belongs to `categories[j][c]`, and is 0 past a column's last category.
    By default the categories are those in the data, sorted.
    """

    #: The kernel's table has an entry for each code of each column. These are where each
    #: column's entries begin, and the entry of each category, column after column.
    starts: np.ndarray
    entries: np.ndarray
    #: Other labels for its categories; None stands for a missing value.
    aliases: Mapping[Any, Any] = {}
    #: Whether a probability of 0 counts as exactly that.
    is_strict = False

    def __init__(self, categories: Sequence[Sequence[Any]] | None = None) -> None:
        lists = () if categories is None else categories
        if isinstance(lists, Mapping) or any(np.ndim(levels) == 0 for levels in lists):
            raise ValueError("categories must hold one list for each column, in their order.")
        self.categories = None if categories is None else [_plain(levels) for levels in lists]

    def __repr__(self) -> str:
        return "Categorical()" if self.columns else super().__repr__()

    @property
    def levels(self) -> list[list[Any]]:
        return [list(levels) for levels in self.categories or ()]

    @cached_property
    def real(self) -> np.ndarray:
        """Which entries of one component's `probs` stand for a category."""
        sizes = np.array([len(levels) for levels in self.categories or ()])
        return np.arange(sizes.max()) < sizes[:, None]

    def read(self, table: "Table") -> Encoded:
        d, family = len(table.labels), self.seeing(table)
        if self.categories is not None and len(self.categories) != d:
            raise ValueError(
                f"{self!r} has categories for {len(self.categories)} columns, not {d}."
            )
        if table.is_numeric() and (found := self._direct(X := table.numbers(), table.n_threads)):
            size = int(max(map(max, found))) + 1
            return Encoded(family._coded(found, found, [size] * d), X)
        levels, X = family._indices(table)
        codes = [list(range(len(own))) for own in levels]
        family = family._coded(levels, codes, [len(own) for own in levels])
        learning = self.categories is None and table.letters is not None
        return Encoded(family.using(notes=_letter_notes(levels[0]) if learning else ()), X)

    def _direct(self, X: np.ndarray, n_threads: int) -> list[list[Any]] | None:
        """The categories, if the numbers in `X` can serve as codes with no copy."""
        levels, most = self.levels, max(MAX_DIRECT, DIRECT_ENTRIES // X.shape[1] ** 2)
        if (
            levels
            and X.dtype.kind in "iu"
            and levels == [list(range(len(levels[0])))] * len(levels)
        ):
            # A negative number is a large one without its sign.
            return levels if X.view(f"u{X.itemsize}").max() < len(levels[0]) <= 2**15 else None
        present = small_codes(X, most, n_threads)
        found = [] if present is None else [np.flatnonzero(row).tolist() for row in present]
        levels = levels or found
        pairs = zip(found, levels, strict=False)
        fits = all(
            own and set(own) <= set(known) and _are_codes(known, most) for own, known in pairs
        )
        return levels if found and fits else None

    def _coded(self, levels: list[list[Any]], codes: list[list[int]], sizes: list[int]) -> Self:
        for j, own in enumerate(levels):
            if len(set(own)) < len(own):
                raise ValueError(f"categories[{j}] names a category twice.")
        starts = starts_of(sizes)
        entries = [
            start + np.array(own, np.intp) for start, own in zip(starts, codes, strict=False)
        ]
        return self.using(categories=levels, starts=starts, entries=np.concatenate(entries))

    def using(self, **attributes: Any) -> Self:
        changed = super().using(**attributes)
        vars(changed).pop("real", None)
        return changed

    def _indices(self, table: "Table") -> tuple[list[list[Any]], np.ndarray]:
        """The categories, and each cell's index among them. A gap has the largest index of all."""
        if table.letters is not None:
            return self._letter_indices(table, table.letters)
        levels, X = self.levels, np.empty((table.n_rows, len(table.labels)), np.uint16, order="F")
        for j in range(X.shape[1]):
            found, at = table.factorize(j)
            if self.categories is None:
                levels.append(found)
            places = self._places(table, j, levels[j], dict(enumerate(found)), at)
            X[:, j] = np.array([*places, GAP], np.uint16)[at]
        return levels, X

    def _letter_indices(self, table: "Table", letters: bytes) -> tuple[list[list[Any]], np.ndarray]:
        """With one byte for each row, since a genome has billions."""
        at = table.source.view(np.uint8)
        present = small_codes(at, 127, table.n_threads)
        assert present is not None
        found = {code: chr(code) for code in np.flatnonzero(present).tolist()}
        levels = self.levels or [list(found.values())]
        new = np.zeros(256, np.uint16)
        new[list(found)] = self._places(table, 0, levels[0], found, at)
        if len(levels[0]) > 255:
            return levels, new[at]
        codes = letters.translate(new.astype(np.uint8).tobytes())
        return levels, np.frombuffer(codes, np.uint8)[:, None]

    def _places(
        self, table: "Table", j: int, levels: list[Any], found: dict[int, Any], at: np.ndarray
    ) -> list[int]:
        """Of each label among the categories. `found` has the labels by their codes in `at`."""
        if not 0 < len(levels) <= MAX_CATEGORIES:
            raise ValueError(
                f"X has {len(levels):,} categories in {name_column(table.labels, j)}, but "
                f"Categorical needs from 1 to {MAX_CATEGORIES:,}."
            )
        index = dict(zip(levels, range(len(levels)), strict=True)) | {None: GAP}
        for code, label in found.items():
            if self.aliases.get(label, label) not in index:
                raise ValueError(
                    f"X has {label!r} in {table.place(int(np.argmax(at == code)), j)}, which is "
                    "none of that column's categories. Make it missing, or list it in "
                    "Categorical(categories=...)."
                )
        return [index[self.aliases.get(label, label)] for label in found.values()]

    def widened(self, size: int) -> Self | None:
        """With the categories from 0 up to `size`, if those of its one column are some of them."""
        levels = self.levels
        if len(levels) == 1 and len(levels[0]) < size and _are_codes(levels[0], size - 1):
            return self.using(categories=[list(range(size))])
        return None

    def strictly(self, strict: bool = True) -> Self:
        # With several columns, each state could be ruled out by another one.
        return self.using(is_strict=strict and self.d == 1)

    def infer(self, values: Mapping[str, Any]) -> Self:
        shape = shape_of(values, "probs")
        if len(shape) not in (2, 3):
            raise ValueError("probs must have the shape (components, columns, categories).")
        d = shape[1] if len(shape) == 3 else 1
        return self.with_columns(d, categories=self.levels or [list(range(shape[-1]))] * d)

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        return {"probs": (K, self.d, max(map(len, self.categories or [[]])))}

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        probs = super().check(name, value, K, title)
        if probs[:, ~self.real].any():
            raise ValueError(f"{title} must be 0 past the last category of a column.")
        return probs

    def n_free(self, name: str) -> int:
        return int(self.real.sum()) - self.d

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        table = np.zeros((len(weights), self.starts[-1]))
        probs = params["probs"][:, self.real]
        table[:, self.entries] = log_of(probs) if self.is_strict else safe_log(probs)
        return module.Codes(weights, table, self.starts)

    def guess(self, K: int) -> Values:
        return {"probs": np.tile(self.real / self.real.sum(axis=1, keepdims=True), (K, 1, 1))}

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        counts = np.zeros((len(stats[0]), *self.real.shape))
        counts[:, self.real] = stats[0][:, self.entries]
        counts += self.prior.get("probs", 0)
        return counts, counts.sum(axis=2, keepdims=True)

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        return {"probs": ratio(*self._totals(stats), params["probs"])}

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return super().check_prior(name, value, K) * self.real

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"probs": 1 + self.guess(1)["probs"][0]}

    def features(self, X: Any) -> Any:
        rows, columns = np.nonzero(np.diff(self.starts) > X)
        entries = self.starts[columns] + X[rows, columns].astype(np.intp)
        return csr_array((np.ones(len(rows)), (rows, entries)), (len(X), self.starts[-1]))

    def outcomes(self, table: "Table") -> np.ndarray:
        X = self._indices(table.select(self.columns or ()))[1]
        return np.where(self.real.sum(axis=1) > X, X, np.nan)

    def decode(self, Y: np.ndarray) -> list[np.ndarray]:
        columns = []
        for levels, at in zip(self.levels, Y.T.astype(np.intp), strict=True):
            plain = len(set(map(type, levels))) == 1 and isinstance(levels[0], int | float)
            columns.append(np.fromiter(levels, type(levels[0]) if plain else object)[at])
        return columns

    def expected(
        self, table: "Table", Y: np.ndarray, params: Any, posterior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels have no mean: this is the most likely one, and the chance that it is wrong."""
        best, doubt = np.zeros(Y.shape), np.zeros(Y.shape)
        for j, levels in enumerate(self.levels):
            rows = np.flatnonzero(np.isnan(Y[:, j]))
            for part in np.array_split(rows, 1 + len(rows) * len(levels) // 2**22):
                probs = posterior[part] @ params["probs"][:, j, : len(levels)]
                best[part, j] = probs.argmax(axis=1)
                doubt[part, j] = 1 - ratio(probs.max(axis=1), probs.sum(axis=1))
        return best, doubt

    def sample(self, params: Any, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.choice(len(p), n, p=p / p.sum()) for p in params["probs"][k]])

    def reduce(self, params: Any, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        levels = [self.levels[j] for j in kept]
        probs = params["probs"][:, kept, : max(map(len, levels))]
        return self.keeping(kept, categories=levels), {"probs": probs}

    def categories_by_column(self) -> dict[Any, list[Any]]:
        return dict(zip(self.columns or (), self.levels, strict=True))

    @property
    def numeric(self) -> np.ndarray:
        return np.zeros(self.d, bool)

    def ranges(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.zeros(self.d), self.real.sum(axis=1) - 1.0, np.ones(self.d, bool)


def _plain(levels: Any) -> list[Any]:
    return levels.tolist() if hasattr(levels, "tolist") else list(levels)


def _are_codes(levels: list[Any], most: int) -> bool:
    return all(isinstance(n, int | float) and 0 <= n <= most and n == int(n) for n in levels)


def _letter_notes(levels: list[str]) -> list[str]:
    letters = set(levels)
    if letters & set("\r\n"):
        return ["X has line breaks, which count as symbols. Join its lines if they are not."]
    if len(letters) > 4 and letters <= set("ACGTUNacgtun"):
        return [
            f"Each of {''.join(levels)!r} counts as a symbol of its own. For nucleotides, "
            "emcore.families.DNA() ignores case and takes N as missing."
        ]
    return []
