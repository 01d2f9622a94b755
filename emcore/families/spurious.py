"""Which normal components are degenerate.

The likelihood is unbounded, and beside its spikes lie spurious maxima where a few rows happen to
line up. A component is degenerate if it

- holds too few rows to estimate it;
- is at the floor in more directions than the data as a whole; or
- is both small and, in some direction, a thousand times thinner than the pooled variance.
"""

import numpy as np

from emcore.families.contract import Scales
from emcore.families.covariance import Structure
from emcore.families.gaussians import Gaussians

THIN = 1e-3
#: Unless each has its own matrix, further columns than these ask no more rows of a component.
MAX_COLUMNS = 10


def ample_rows(d: int) -> int:
    """A component with this many rows in `d` columns is no accident, however thin."""
    return 5 * (d + 1)


def columns_that_count(structure: Structure, d: int) -> int:
    own_axes = structure.n_parameters(2, d) - structure.n_parameters(1, d) >= d * (d - 1) // 2
    return d if structure.matrices and own_axes else min(d, MAX_COLUMNS)


def spurious(
    components: Gaussians, rows: np.ndarray, floored: np.ndarray | None, flat: int, p: int = 0
) -> np.ndarray:
    """`flat` directions are at the floor in all the data. Each mean depends on `p` predictors."""
    structure, d = components.structure, components.means.shape[1]
    marked = np.zeros(len(rows), bool)
    if floored is not None:
        marked |= floored > flat
        d -= min(flat, floored.min())
    d = columns_that_count(structure, d) + p
    if len(rows) > 1 and min(rows.tolist()) < ample_rows(d):
        marked |= rows < d + 1.5
        small = np.flatnonzero(~marked & (rows < ample_rows(d)))
        if len(small) and not structure.shared:
            pooled = np.einsum("k,k...->...", rows / rows.sum(), components.covariances)
            marked[small] = structure.stretch(pooled, components.factors[small]) > 1 / THIN
    return marked


def redundancy_notes(scales: Scales, dependent: bool) -> list[str]:
    """What to tell the user of columns in which every component is flat."""
    constant = scales.describe_redundant(False)
    return [
        f"{note}, which tells nothing about the components."
        if note in constant
        else f"{note}. The labels are as without it, but the likelihood is inflated. Drop one of "
        "these columns."
        for note in scales.describe_redundant(dependent)
    ]
