"""What an E-step returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(slots=True)
class Stats:
    """Sums over some rows. Those of disjoint rows, at the same parameters, add."""

    log_likelihood: float
    weight: float
    arrays: tuple[np.ndarray, ...]

    def __add__(self, other: "Stats") -> "Stats":
        shapes = [[np.shape(array) for array in stats.arrays] for stats in (self, other)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"Statistics of the shapes {shapes[0]} and {shapes[1]} do not add.")
        return Stats(
            self.log_likelihood + other.log_likelihood,
            self.weight + other.weight,
            tuple(a + b for a, b in zip(self.arrays, other.arrays, strict=True)),
        )

    def __radd__(self, other: int) -> "Stats":
        """For `sum`, which starts from 0."""
        return self * 1 if other == 0 else NotImplemented

    def __mul__(self, factor: float) -> "Stats":
        """The sums of the same rows with every weight times `factor`."""
        return Stats(
            self.log_likelihood * factor,
            self.weight * factor,
            tuple(a * factor for a in self.arrays),
        )
