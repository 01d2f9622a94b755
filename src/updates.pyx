"""The work between two E-steps, in float64. Compiled once for each CPU level.

It calls no BLAS: on small data the calls would cost more than the E-step, and on large data
BLAS threads, still spinning, would take cores from the next one.
"""
include "buffers.pxi"
include "update/estimate.pxi"
include "update/factorize.pxi"
include "update/gradient.pxi"
include "update/ties.pxi"
include "update/secants.pxi"
include "update/vector.pxi"
include "update/shapes.pxi"
