"""The E-step. Compiled once for each CPU level and each precision.

The pieces are included rather than imported, so that each build inlines its own copy.
"""
include "buffers.pxi"
include "tile/tile.pxi"
include "tile/load.pxi"
include "tile/kernel.pxi"
include "tile/assign.pxi"
include "tile/sweep.pxi"
include "gaussian/distances.pxi"
include "gaussian/whiten.pxi"
include "gaussian/moments.pxi"
include "gaussian/scatter.pxi"
include "gaussian/kernels.pxi"

ITEMSIZE = sizeof(real)
