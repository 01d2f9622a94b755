"""The E-step in float32, which only Gaussians on complete data use."""
include "common.pxi"
