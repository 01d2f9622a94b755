"""Which pass serves which components."""

from collections.abc import Iterator

import numpy as np
import torch

from emcore.execute.gpu.centred_pass import Centred
from emcore.execute.gpu.expanded_pass import Exact, Expansion, Split, Whitened
from emcore.execute.gpu.passes import Mixture, Pass
from emcore.families.gaussians import Gaussians

# By the bytes of the arithmetic and of the data. These keep what expanding the square loses in a
# log-density near 1e-4 for float32 data and 1e-11 for float64.
MAX_REACH = {(4, 4): 1e3, (8, 4): 1e10, (8, 8): 1e5}


def passes(
    weights: np.ndarray, components: Gaussians, device: torch.device, itemsize: int, single: bool
) -> Iterator[Pass]:
    """The passes that are accurate enough for data of `itemsize`, the fastest first.

    A later one serves if the one before overflows. `single` allows float32 arithmetic.
    """
    arrays = (weights, components.means, components.factors)
    flat = torch.from_numpy(np.concatenate(arrays, axis=None)).to(device)
    pieces = flat.split([array.size for array in arrays])
    mixture = Mixture(*(piece.view(a.shape) for piece, a in zip(pieces, arrays, strict=True)))
    structure = components.structure
    dtypes = [torch.float32, torch.float64] if single else [torch.float64]

    if structure.shared or not structure.matrices:
        round_ones = mixture
        if structure.shared:
            centre = mixture.weights @ mixture.means / mixture.weights.sum()
            means = (mixture.means - centre) @ mixture.factors
            round_ones = Mixture(mixture.weights, means, torch.ones_like(mixture.weights))
        expansion = Expansion(round_ones)
        for dtype in dtypes:
            if expansion.reach[dtype.itemsize] <= MAX_REACH[dtype.itemsize, itemsize]:
                work = Split(expansion) if dtype == torch.float32 else Exact(expansion)
                yield Whitened(work, mixture.factors, centre) if structure.shared else work
    for dtype in dtypes:
        if dtype == torch.float64 or components.fits_float32():
            yield Centred(mixture, dtype, structure.matrices)
