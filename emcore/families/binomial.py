"""The Bernoulli and binomial families."""

from numbers import Integral
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from emcore.checks import check_setting, column_names
from emcore.families.compiled import Compiled, hyperparameter, pair, ratio, safe_log
from emcore.families.contract import Encoded, Scales, Sums, Values
from emcore.families.domains import PROBABILITY
from emcore.families.panels import side_by_side
from emcore.families.reading import COUNTS, Support, centred, for_each_cell, refuse_cells

if TYPE_CHECKING:
    from emcore.table import Table


class Bernoulli(Compiled):
    """Zeros and ones, independent across columns. Parameter: `probs` (K, d)."""

    domains = {"probs": PROBABILITY}
    support = Support("0 or 1", 0, 1, whole=True)
    columnwise = True
    #: The columns of trials in the matrix.
    n_trials = 0

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Any, X: Any, gaps: bool
    ) -> Any:
        yes, no = safe_log(params["probs"]), safe_log(1 - params["probs"])
        return module.Linear(weights, np.stack([yes - no, no], axis=1), gaps, self.n_trials)

    def guess(self, K: int) -> Values:
        return {"probs": np.full((K, self.d), 0.5)}

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        (successes, trials), (yes, no) = stats[0].swapaxes(0, 1), self.prior.get("probs", (0, 0))
        return successes + yes, trials + yes + no

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        return {"probs": np.minimum(ratio(*self._totals(stats), params["probs"]), 1)}

    def slopes(self, counts: np.ndarray, stats: Sums, params: Any) -> list[np.ndarray]:
        (successes, trials), p = self._totals(stats), params["probs"]
        return [2 * ratio(successes - trials * p, np.sqrt(p * (1 - p)))]

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        title = f"Each of prior[{name!r}]"
        return [hyperparameter(title, a, (K, self.d), 1) - 1 for a in pair(name, value, "a, b")]

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"probs": (1.5, 1.5)}

    def log_prior(self, params: Any) -> float:
        if not self.prior:
            return 0.0
        (yes, no), p = self.prior["probs"], params["probs"]
        return float((yes * safe_log(p) + no * safe_log(1 - p)).sum())

    def features(self, X: Any) -> np.ndarray:
        return centred(X)

    def _trials(self, table: "Table", shape: tuple[int, ...]) -> Any:
        return 1

    def moments(self, table: "Table", Y: np.ndarray, params: Any, k: int) -> tuple[Any, Any]:
        p, n = params["probs"][k], self._trials(table, Y.shape)
        return n * p, n * p * (1 - p)

    def draw(
        self, table: "Table", Y: np.ndarray, params: Any, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        trials = self._trials(table, Y.shape)
        drawn = rng.binomial(np.nan_to_num(trials).astype(np.int64), params["probs"][labels])
        return np.where(np.isnan(trials), np.nan, drawn)


class Binomial(Bernoulli):
    """Successes out of some trials, independent across columns. Parameter: `probs` (K, d).

    `trials` is one number for all rows, or the name of the column that holds them (or a list of
    names, one for each column). If it is None, pass an array as `trials=` along with `X`.
    """

    support = COUNTS
    extras = ("trials",)

    def __init__(self, trials: int | str | list[str] | None = None) -> None:
        self.trials = trials

    def read(self, table: "Table") -> Encoded:
        """The matrix holds the successes, and then one column of trials or one for each."""
        own = table.without(self.trials)
        X = own.numbers()
        trials = self._trials(table, X.shape)
        values = side_by_side(X, trials if trials.strides[1] else trials[:, :1])
        base = COUNTS.try_scan(values, table.n_threads, "binomial", values.shape[1] - X.shape[1])
        if base is None:
            COUNTS.scan(X, own, self)
            refuse_cells(trials < X, X, own, "that is more than its trials")
        return Encoded(self.seeing(own, n_trials=values.shape[1] - X.shape[1]), values, base)

    def _trials(self, table: "Table", shape: tuple[int, ...]) -> np.ndarray:
        given = table.extras.get("trials", self.trials)
        if isinstance(given, Integral) and not column_names(self.trials):
            check_setting("trials", given, Integral, 1)
            return np.broadcast_to(float(given), shape)
        extra = table.extra("trials", self.trials)
        if extra is None:
            raise ValueError(
                "Binomial needs the number of trials: Binomial(trials=12), Binomial(trials="
                f"'column name'), or an array passed as trials= along with X. It has {given!r}."
            )
        trials = extra.numbers()
        COUNTS.scan(trials, extra, self)
        return for_each_cell(extra, trials, shape)

    def features(self, X: Any) -> np.ndarray:
        shares = (X[:, : self.d] + 0.375) / (X[:, self.d :] + 0.75)
        return centred(np.arcsin(np.sqrt(shares)))

    def ranges(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not isinstance(self.trials, Integral):
            raise ValueError("Noise needs one number of trials for all rows: Binomial(trials=n).")
        return np.zeros(self.d), np.full(self.d, float(self.trials)), np.ones(self.d, bool)
