"""Waiting times at Old Faithful, filled in from the length of the eruption."""

from pathlib import Path

import numpy as np

from emcore import GaussianMixture

truth = np.loadtxt(Path(__file__).with_name("faithful.csv"), delimiter=",", skiprows=1)
lost = np.random.default_rng(0).random(len(truth)) < 0.3
X = truth.copy()
X[lost, 1] = np.nan

model = GaussianMixture(2, random_state=0).fit(X)
errors = (model.impute(X) - truth)[lost, 1]
sd = np.sqrt(model.impute(X, what="variance")[lost, 1])
naive = np.nanmean(X[:, 1]) - truth[lost, 1]

print(f"error of the column's mean: {np.sqrt(np.mean(naive**2)):.1f} minutes")
print(f"error of the mixture:       {np.sqrt(np.mean(errors**2)):.1f} minutes")
print(f"within two of its own standard deviations: {np.mean(abs(errors) < 2 * sd):.0%}")
after = model.condition({0: 4.5})
print(f"expected wait after 4.5 minutes: {after.weights_ @ after.means_[:, 0]:.1f} minutes")
