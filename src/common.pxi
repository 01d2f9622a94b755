# What both precisions have: the tile loop, and Gaussians on complete data.
include "buffers.pxi"
include "tile/tile.pxi"
include "tile/load.pxi"
include "tile/kernel.pxi"
include "tile/assign.pxi"
include "tile/tasks.pxi"
include "tile/crowding.pxi"
include "tile/sweep.pxi"
include "tile/passes.pxi"
include "gaussian/distances.pxi"
include "gaussian/whiten.pxi"
include "gaussian/moments.pxi"
include "gaussian/scatter.pxi"
include "gaussian/kernels.pxi"

ITEMSIZE = sizeof(real)
