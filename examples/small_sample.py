"""Maximum likelihood against a weak prior, on twenty rows in four columns.

With so few, the likelihood favours thin components, and new rows fall outside them.
"""

import numpy as np

from emcore import GaussianMixture

truth = GaussianMixture.from_parameters([0.5, 0.5], [[0] * 4, [2] * 4], [np.eye(4)] * 2)
new, _ = truth.set_params(random_state=0).sample(5000)

scores = {None: [], "auto": []}
for seed in range(1, 6):
    X, _ = truth.set_params(random_state=seed).sample(20)
    for prior, own in scores.items():
        own.append(GaussianMixture(2, prior=prior, random_state=0).fit(X).score(new))

print(f"log-density of new rows under the truth: {truth.score(new):.1f}")
print("after maximum likelihood on five samples:", np.round(scores[None], 1))
print("after the maximum of the posterior:      ", np.round(scores["auto"], 1))
