"""Fast, trustworthy Expectation-Maximization for latent-variable models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emcore import _native

if TYPE_CHECKING:
    from emcore import backend, families, hmm, plot, testing
    from emcore.config import show_config
    from emcore.estimators.bayesian_mixture import BayesianGaussianMixture
    from emcore.estimators.diagnostics import FitWarning
    from emcore.estimators.gaussian_mixture import GaussianMixture
    from emcore.estimators.hmm import HMM
    from emcore.estimators.mixture import Mixture
    from emcore.estimators.run_em import run_em
    from emcore.report.ratio_test import likelihood_ratio_test
    from emcore.report.selection import select
    from emcore.report.uncertainty.errors import standard_errors
    from emcore.storage import ModelFileError, load, save

# Loaded on first use, so that `import emcore` does not wait for scikit-learn.
_HOMES = {
    "BayesianGaussianMixture": "emcore.estimators.bayesian_mixture",
    "FitWarning": "emcore.estimators.diagnostics",
    "GaussianMixture": "emcore.estimators.gaussian_mixture",
    "HMM": "emcore.estimators.hmm",
    "Mixture": "emcore.estimators.mixture",
    "ModelFileError": "emcore.storage",
    "load": "emcore.storage",
    "likelihood_ratio_test": "emcore.report.ratio_test",
    "run_em": "emcore.estimators.run_em",
    "save": "emcore.storage",
    "select": "emcore.report.selection",
    "show_config": "emcore.config",
    "standard_errors": "emcore.report.uncertainty.errors",
}

__all__ = [
    "HMM",
    "BayesianGaussianMixture",
    "FitWarning",
    "GaussianMixture",
    "Mixture",
    "ModelFileError",
    "backend",
    "families",
    "hmm",
    "likelihood_ratio_test",
    "load",
    "plot",
    "run_em",
    "save",
    "select",
    "show_config",
    "standard_errors",
    "testing",
]
__version__: str = _native.cpu.VERSION


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'emcore' has no attribute {name!r}")
    if name not in _HOMES:
        return import_module(f"emcore.{name}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
