"""Fast, trustworthy Expectation-Maximization for latent-variable models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emcore import _native

if TYPE_CHECKING:
    from emcore.config import show_config
    from emcore.estimators.diagnostics import FitWarning
    from emcore.estimators.gaussian_mixture import GaussianMixture
    from emcore.estimators.run_em import run_em

# Loaded on first use, so that `import emcore` does not wait for scikit-learn.
_HOMES = {
    "FitWarning": "emcore.estimators.diagnostics",
    "GaussianMixture": "emcore.estimators.gaussian_mixture",
    "run_em": "emcore.estimators.run_em",
    "show_config": "emcore.config",
}

__all__ = ["FitWarning", "GaussianMixture", "run_em", "show_config"]
__version__: str = _native.cpu.VERSION


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emcore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
