"""EM in plain NumPy and SciPy: the tests' oracle and the benchmarks' baseline.

It is written to be read, and shares no code with the rest of emcore. Each family is a class that
holds the data, and `run` is the loop for a mixture of any of them, as `baum_welch` is for a hidden
Markov model. Parameters have emcore's names and shapes.
"""

from emcore.reference.amounts import Exponential, Gamma, LogNormal
from emcore.reference.chain import (
    Smoothed,
    baum_welch,
    baum_welch_step,
    emissions,
    forward,
    forward_backward,
    viterbi,
)
from emcore.reference.counts import Bernoulli, Binomial, Multinomial, Poisson
from emcore.reference.gaussian import (
    DiagonalGaussian,
    Gaussian,
    Parameters,
    e_step,
    fit,
    log_joint,
    m_step,
    moments,
)
from emcore.reference.incomplete import CensoredNormal, GaussianWithGaps
from emcore.reference.loop import Family, posterior, run
from emcore.reference.product import Product
from emcore.reference.regression import LinearRegression, PoissonRegression
from emcore.reference.student import StudentT
from emcore.reference.tabulated import Categorical, NegativeBinomial

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "CensoredNormal",
    "DiagonalGaussian",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianWithGaps",
    "LinearRegression",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Parameters",
    "Poisson",
    "PoissonRegression",
    "Product",
    "Smoothed",
    "StudentT",
    "baum_welch",
    "baum_welch_step",
    "e_step",
    "emissions",
    "fit",
    "forward",
    "forward_backward",
    "log_joint",
    "m_step",
    "moments",
    "posterior",
    "run",
    "viterbi",
]
