"""A family with one more component, uniform over a box, to take the outliers."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from emcore.families.base import Family
from emcore.families.contract import Components, Encoded, Scales, Values
from emcore.families.panels import side_by_side
from emcore.families.product import Part, Product

if TYPE_CHECKING:
    from emcore.table import Table


class Box(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    #: For each column, whether only the whole numbers count.
    whole: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return self.high - self.low + self.whole


class WithNoise(Product):
    """The box is the range of the fitted rows. A new row outside it has the same density, so
    that it too counts as noise. The matrix has that log-density as its last column."""

    n_noise = 1

    def __init__(self, family: Family, box: Box | None = None) -> None:
        self.parts = [Part("", family, None)]
        self.box = box
        self.columns = family.columns
        self.extras, self.models_y = family.extras, family.models_y
        self.picks_columns = family.picks_columns

    def __repr__(self) -> str:
        return repr(self.family)

    @property
    def family(self) -> Family:
        return self.parts[0].family

    def read(self, table: "Table") -> Encoded:
        family, values, base = super().read(table)
        assert isinstance(family, WithNoise)
        if family.is_censored:
            raise ValueError("A noise component cannot take censored values.")
        Y = family.outcomes(table)
        box = self.box or Box(*family.ranges(Y if table.weights is None else Y[table.weights > 0]))
        logs = -np.einsum("ij,j->i", family.counted(table, Y), np.log(box.widths))
        logs -= 0 if base is None else base
        return Encoded(family.using(box=box), side_by_side(values, logs[:, None]), base)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        family = super().adapt(scales, n_components)
        if family.flat:
            cause = family.notes[0].partition(". ")[0] if family.notes else "X has too few rows"
            raise ValueError(f"Noise needs rows that fill a volume, and these do not. {cause}.")
        return family

    def log_density(self, X: np.ndarray, params: Components) -> np.ndarray:
        return np.column_stack([super().log_density(X, params), X[:, -1]])

    def expected(
        self, table: "Table", Y: np.ndarray, params: Components, posterior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self.box is not None
        mean, variance = super().expected(table, Y, params, posterior[:, :-1])
        share, box = posterior[:, -1:], self.box
        gap = (box.low + box.high) / 2 - mean
        spread = (box.widths**2 - box.whole) / 12 + (1 - share) * gap * gap
        # Of labels, `variance` is the chance that the likeliest is wrong.
        spread = np.where(self.numeric, spread, 1 - 1 / box.widths)
        return mean + share * gap * self.numeric, (1 - share) * variance + share * spread

    def draw(
        self, table: "Table", Y: np.ndarray, params: Components, labels: np.ndarray, rng: Any
    ) -> np.ndarray:
        assert self.box is not None
        K = len(next(values for name, values in params.items() if not self.is_shared(name)))
        drawn = super().draw(table, Y, params, labels % K, rng)
        noise = self.box.low + self.box.widths * rng.random(((labels == K).sum(), self.d))
        drawn[labels == K] = np.where(self.box.whole, np.floor(noise), noise)
        return drawn

    def reduce(self, params: Components, kept: list[int], row: np.ndarray) -> tuple[Self, Values]:
        assert self.box is not None
        family, values = super().reduce(params, kept, row)
        return family.using(box=Box(*(side[kept] for side in self.box))), values
