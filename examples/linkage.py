"""Genetic linkage (Dempster, Laird & Rubin 1977), as a model of your own.

Animals fall into four classes with probabilities 1/2 + θ/4, (1 - θ)/4, (1 - θ)/4 and θ/4.
What is hidden is how many of the first class belong to its θ/4 part.
"""

import numpy as np
from scipy.stats import multinomial

import emcore

COUNTS = np.array([125, 18, 20, 34])


class Linkage:
    def expect(self, theta: float, counts: np.ndarray) -> tuple[float, tuple[float, float]]:
        cells = np.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4
        hidden = counts[0] * theta / (2 + theta)
        log_likelihood = multinomial.logpmf(counts, counts.sum(), cells)
        return log_likelihood, (hidden + counts[3], counts[1] + counts[2])

    def maximize(self, statistics: tuple[float, float], theta: float) -> float:
        successes, failures = statistics
        return successes / (successes + failures)


if __name__ == "__main__":
    result = emcore.run_em(
        Linkage(),
        COUNTS,
        start=0.5,
        accelerate=False,
        callback=lambda step: print(f"step {step.n_iter}: theta = {step.params:.9f}"),
    )
    print(result.summary())
