"""Fit Old Faithful, then two million points."""

import time
from pathlib import Path

import numpy as np

from emcore import GaussianMixture

faithful = np.loadtxt(Path(__file__).with_name("faithful.csv"), delimiter=",", skiprows=1)
geyser = GaussianMixture(2, random_state=0).fit(faithful)
print(f"Old Faithful: {len(faithful)} eruptions, log-likelihood {geyser.log_likelihood_:.3f}")
for k in np.argsort(geyser.means_[:, 0]):
    length, wait = geyser.means_[k]
    print(f"  {geyser.weights_[k]:.0%} last {length:.1f} minutes, with a wait of {wait:.0f}")

n, d, K = 2_000_000, 8, 8
rng = np.random.default_rng(0)
centres = rng.normal(scale=2.5, size=(K, d))
X = centres[rng.integers(K, size=n)] + rng.normal(size=(n, d))

started = time.perf_counter()
model = GaussianMixture(K, random_state=0).fit(X)
seconds = time.perf_counter() - started
error = np.linalg.norm(centres[:, None] - model.means_, axis=2).min(axis=1).max()
print(f"\nSimulated: {n:,} rows, {d} columns, {K} components with full covariance")
print(f"  fitted in {seconds:.2f} s; converged: {model.converged_}")
print(f"  every true centre is within {error:.3f} sd of a fitted one")
