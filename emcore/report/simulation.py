"""Data drawn from a fitted model, in the pattern of the data that it was fitted to."""

from typing import Any

import numpy as np

from emcore import _native
from emcore.estimators.filling import replaced
from emcore.estimators.inputs import as_generator
from emcore.execute.sequences import Sequences
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.families.multinomial import Multinomial
from emcore.report.nesting import with_leaves
from emcore.report.posed import Posed
from emcore.table import Table, find_columns

#: Rows are drawn one by one, so weights and sparse counts are written out up to these sizes.
MAX_ROWS, MAX_SPARSE_CELLS = 20_000_000, 50_000_000


def own_stream(estimator: Any, random_state: Any) -> np.random.Generator:
    """Not the seed's own stream: that may have made the data, and resamples would echo it."""
    rng = as_generator(estimator.random_state if random_state is None else random_state)
    return np.random.default_rng(rng.integers(2**63, size=2))


class Design:
    """What a replicate keeps: the gaps, predictors, trials, lengths, and places of the labels.

    A row or sequence whose weight is a count stands for that many, and each is drawn apart.
    """

    def __init__(self, posed: Posed, X: Any) -> None:
        if posed.family.is_censored:
            raise ValueError(
                "Censored data cannot be simulated: the limits of the exact values are not known."
            )
        data, table = posed.data, posed.table or Table(X)
        self.family, self.labels, self.weights = posed.family, posed.rows.labels, data.weights
        self.lengths = np.diff(data.bounds) if isinstance(data, Sequences) else None
        if table.sparse:
            _check_size("cells", table.n_rows * len(table.labels), MAX_SPARSE_CELLS)
            table = Table(table.source.toarray())
        if posed.table is None:
            self.family = self.family.seeing(table)
        if data.weights is not None and posed.survey.row_weight == 1:
            _check_size("rows", int(data.total_weight), MAX_ROWS)
            rows = self._repeated(data.weights.astype(np.intp))
            table, self.weights = table.take(rows), None
            self.labels = None if self.labels is None else self.labels[rows]
        self.table = table
        self.gaps = np.isnan(self.family.outcomes(table))

    def _repeated(self, times: np.ndarray) -> np.ndarray:
        """The rows that these counts stand for."""
        if self.lengths is None:
            return np.arange(len(times)).repeat(times)
        starts = (self.lengths.cumsum() - self.lengths).repeat(times)
        self.lengths = lengths = self.lengths.repeat(times)
        return np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)

    def draw(self, values: Values, rng: np.random.Generator) -> tuple[Any, dict[str, Any]]:
        """`X` and the keywords for `fit`, from the model with these parameters."""
        table, states = self.table, self._states(values, rng)
        family = with_leaves(self.family, self._keeping_totals)
        components = family.build({name: values[name] for name in family.shapes(1)})
        Y = family.draw(table, np.full(self.gaps.shape, np.nan), components, states, rng)
        Y = np.where(self.gaps, np.nan, Y)
        labels = None if self.labels is None else np.where(self.labels < 0, -1, states)
        data = table.extras | {"lengths": self.lengths, "sample_weight": self.weights}
        data = {name: v for name, v in (data | {"labels": labels}).items() if v is not None}
        if family.models_y:
            return replaced(table, {}), data | {"y": Y}
        return self._as_rows(Y), data

    def _states(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        if self.lengths is None:
            return rng.choice(len(values["weights"]), self.table.n_rows, p=values["weights"])
        running = np.vstack([values["start_probs"], values["transitions"]]).cumsum(axis=1)
        draw_path = _native.kernels().draw_path
        return np.concatenate([draw_path(running, rng.random(n)) for n in self.lengths.tolist()])

    def _keeping_totals(self, family: Family) -> Family:
        if not isinstance(family, Multinomial):
            return family
        kept = _KeptTotals()
        vars(kept).update(vars(family))
        return kept

    def _as_rows(self, Y: np.ndarray) -> Any:
        family, table, gaps = self.family, self.table, np.isnan(Y)
        columns = list(Y.T)
        if not family.numeric.all():
            decoded = family.decode(np.nan_to_num(Y))
            for j in np.flatnonzero(~family.numeric):
                blank: Any = np.nan if decoded[j].dtype.kind in "if" else None
                own = decoded[j]
                columns[j] = np.where(gaps[:, j], blank, own) if gaps[:, j].any() else own
        if table.letters is not None:
            return "".join(np.where(gaps[:, 0], table.source[:, 0].astype("U1"), columns[0]))
        at = find_columns(family.columns or [], table.labels, table.title)
        return replaced(table, dict(zip(at, columns, strict=True)))


class _KeptTotals(Multinomial):
    """Shares each row's own total among the columns that are seen in it."""

    def draw(
        self, table: Table, Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        counts = self.outcomes(table)
        odds = (params["probs"][labels] + 1e-300) * ~np.isnan(counts)
        probs = odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)
        return rng.multinomial(np.nansum(counts, axis=1).astype(np.int64), probs)


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"Each replicate would have {size:,} {what}, and the limit is {limit:,}.")
