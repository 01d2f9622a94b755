"""Two moving layers, separated from optical flow.

Each layer's flow is an affine function of the position, so the field is a mixture of regressions
with two responses. A noise component takes the pixels where the flow could not be measured.
"""

import numpy as np

from emcore import Mixture, families

rng = np.random.default_rng(0)
position = np.mgrid[-1:1:96j, -1:1:96j].reshape(2, -1).T
in_front = np.hypot(*(position - [0.1, -0.2]).T) < 0.55
spinning = position @ np.array([[0, 3], [-3, 0]]) + [2, 2]
panning = 0.3 * position + [-1.5, 0]
flow = np.where(in_front[:, None], spinning, panning) + rng.normal(0, 0.15, position.shape)
failed = rng.random(len(flow)) < 0.05
flow[failed] = rng.uniform(-6, 6, (failed.sum(), 2))

model = Mixture(families.LinearRegression("spherical"), 2, noise=True, random_state=0)
layers = model.fit_predict(position, flow)

for k in 0, 1:
    print(f"layer {k}: shift {model.intercepts_[k].round(2)}, gradient", end=" ")
    print(model.coefficients_[k].round(2).tolist())
for row in layers.reshape(96, 96)[::6, ::3]:
    print("".join(".#?"[k] for k in row))
