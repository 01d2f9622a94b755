"""Heights of women and men, with every label, with a few, and with none.

The two groups overlap, so the heights alone say little about them. A few labels help.
"""

import numpy as np

from emcore import GaussianMixture

rng = np.random.default_rng(0)
sex = rng.integers(2, size=2000)
heights = rng.normal(np.array([163.0, 177.0])[sex], 6.5)[:, None]  # simulated, in cm

fits = {}
for n_known in 2000, 40, 0:
    labels = np.where(np.arange(2000) < n_known, sex, -1)
    model = GaussianMixture(2, covariance_type="tied", random_state=0).fit(heights, labels=labels)
    fits[n_known] = model
    print(
        f"{n_known:4} labels: means {model.means_[:, 0].round(1)}, "
        f"sd {model.covariances_.item() ** 0.5:.1f}, shares {model.weights_.round(2)}"
    )
