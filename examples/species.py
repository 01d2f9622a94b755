"""Three species of iris, found from their measurements alone."""

import numpy as np
from sklearn.datasets import load_iris

from emcore import GaussianMixture

iris = load_iris()
clusters = GaussianMixture(3, random_state=0).fit_predict(iris.data)

counts = np.array([np.bincount(clusters[iris.target == k], minlength=3) for k in range(3)])
for name, row in zip(iris.target_names, counts, strict=True):
    print(f"{name:11} flowers in each cluster: {row}")
