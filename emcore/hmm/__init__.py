"""hmmlearn's interface to `emcore.HMM`. docs/migration-hmmlearn.md lists the differences."""

from emcore.hmm.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from emcore.hmm.gaussian import GMMHMM, GaussianHMM
from emcore.hmm.monitor import ConvergenceMonitor

__all__ = [
    "GMMHMM",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
]
