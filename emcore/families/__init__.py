"""Distributions that components follow: densities, M-steps and sampling."""
