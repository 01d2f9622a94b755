"""Latent-variable models, as starts, E-steps and M-steps for the driver."""
