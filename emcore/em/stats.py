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
        return Stats(
            self.log_likelihood + other.log_likelihood,
            self.weight + other.weight,
            tuple(a + b for a, b in zip(self.arrays, other.arrays, strict=True)),
        )

    def __mul__(self, factor: float) -> "Stats":
        """The sums of the same rows with every weight times `factor`."""
        return Stats(
            self.log_likelihood * factor,
            self.weight * factor,
            tuple(a * factor for a in self.arrays),
        )
