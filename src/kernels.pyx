"""The E-step in float64. Compiled once for each CPU level.

The pieces are included rather than imported, so that each build inlines its own copy.
"""
include "common.pxi"
include "families/exact.pxi"
include "families/products.pxi"
include "families/support.pxi"
include "families/linear.pxi"
include "families/lookup.pxi"
include "families/gaps.pxi"
include "families/tails.pxi"
include "families/cells.pxi"
include "families/residual.pxi"
include "families/student.pxi"
include "families/loglinear.pxi"
include "families/joint.pxi"
include "families/pooled.pxi"
