"""A narrower prior, for clusters that one at the scale of all the data would blur."""

import numpy as np

from emcore.execute.rows import Rows
from emcore.families.spurious import ample_rows
from emcore.models.bayesian import BayesianMixture, Prior
from emcore.models.mixture import MixtureParams

#: A prior blurs a component if it makes this share of its variance in some direction,
MAX_SHARE = 0.05
#: and is this many times wider there than the clusters are.
MAX_STRETCH = 50.0
#: The narrower one is this many times the clusters' pooled covariance.
WIDTH = 4.0


def narrowed(
    model: BayesianMixture, used: MixtureParams, data: Rows, floor: np.ndarray | None
) -> Prior | None:
    """From the components `used` by a fit under `model`. None if its prior does no harm."""
    prior, family = model.prior, model.plain.gaussian
    structure, (weights, components) = family.structure, used
    rows = weights * data.total_weight
    ample = rows >= ample_rows(data.n_columns)
    if not ample.any():
        return None

    def stretch(factors: np.ndarray) -> np.ndarray:
        return structure.stretch(prior.scale, factors[None] if structure.shared else factors)

    if not (stretch(components.factors) > MAX_SHARE * (rows + prior.dof))[ample].any():
        return None
    stats = data.total(model.plain.expect, used)
    counts = stats.arrays[0]
    pooled = family.estimate(counts, counts, stats.arrays[1:], components)[1]
    if not structure.shared:
        pooled = np.average(pooled[ample], axis=0, weights=counts[ample])[None]
    within, whole = (structure.factorize(one, floor) for one in (pooled, prior.scale))
    # Clusters of tied values have no width to go by.
    flat = 0 if whole.floored is None else whole.floored[0]
    if within.floored is not None and within.floored[0] > flat:
        return None
    excess = float(stretch(within.factors)[0])
    if excess < MAX_STRETCH:
        return None
    # The means' prior is in units of the covariances, so it must weaken as they narrow.
    means = prior.means._replace(strength=prior.means.strength * WIDTH / excess)
    return prior._replace(means=means, scale=WIDTH * within.covariances)
