"""The families of counts and symbols, with hmmlearn's M-steps and in its words."""

from typing import Any

import numpy as np

from emcore.families.categorical import Categorical
from emcore.families.compiled import WithShares, ratio, safe_log
from emcore.families.contract import Sums, Values
from emcore.families.multinomial import Multinomial
from emcore.families.poisson import Poisson
from emcore.table import Table


class WithZeros(WithShares):
    """Plain EM never lifts a probability of 0, so users write zeros to rule symbols out."""

    #: Where `probs` may be above 0, unless that is everywhere.
    allowed: np.ndarray | None = None

    def build(self, values: Values) -> Any:
        if self.allowed is not None and self.allowed.shape == values["probs"].shape:
            odds = np.maximum(values["probs"], 1e-300) * self.allowed
            values = {"probs": odds / odds.sum(axis=-1, keepdims=True)}
        return super().build(values)


class Symbols(WithZeros, Categorical):
    """One column of whole numbers from 0. A concentration below 1 cuts counts off at 0."""

    def __repr__(self) -> str:
        return "CategoricalHMM"

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return value - 1

    def log_prior(self, params: Any) -> float:
        pseudo = np.maximum(self.prior.get("probs", 0), 0)
        return float((pseudo * safe_log(params["probs"])).sum()) if self.prior else 0.0

    def _totals(self, stats: Sums) -> tuple[np.ndarray, np.ndarray]:
        counts, totals = super()._totals(stats)
        if self.monotone:
            return counts, totals
        counts = np.maximum(counts, 0)
        return counts, counts.sum(axis=2, keepdims=True)

    def _places(
        self, table: Table, j: int, levels: list[Any], found: dict[int, Any], at: np.ndarray
    ) -> list[int]:
        known = set(levels)
        if strange := [code for code, symbol in found.items() if symbol not in known]:
            row = int(np.isin(at, strange).argmax())
            raise ValueError(
                f"X has the symbol {found[at[row]]!r} at position {row}, but the model's symbols "
                f"are the whole numbers from 0 to {len(levels) - 1}. NaN marks a missing one."
            )
        return super()._places(table, j, levels, found, at)


class Tallies(WithZeros, Multinomial):
    def __repr__(self) -> str:
        return "MultinomialHMM"


class Events(Poisson):
    """hmmlearn weighs a prior against all rows, and not those of one state. That step maximises
    nothing, so it comes with `monotone=False`."""

    def __repr__(self) -> str:
        return "PoissonHMM"

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return value

    def log_prior(self, params: Any) -> float:
        return 0.0

    def maximize(self, counts: np.ndarray, stats: Sums, params: Any) -> Values:
        means = ratio(stats[0][:, 0], stats[0][:, 1], params["rates"])
        if not self.prior:
            return {"rates": means}
        (events, rows), n = self.rate_prior, counts.sum()
        return {"rates": (events + n * means) / (rows + n)}
