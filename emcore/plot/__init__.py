"""Pictures of fitted mixtures and hidden Markov models. They need matplotlib.

Each function draws on the axes that it is given, or on a new pyplot figure, and returns the axes.
Its other keywords, such as `y`, `trials`, `censored` and an HMM's `lengths`, are as in `fit`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emcore.plot.climbs import convergence
    from emcore.plot.criteria import selection
    from emcore.plot.densities import density
    from emcore.plot.doubt import uncertainty
    from emcore.plot.page import overview
    from emcore.plot.points import pairs, scatter
    from emcore.plot.series import states
    from emcore.plot.style import color
    from emcore.plot.tangents import bound

# Loaded on first use, so that `from emcore import *` works without matplotlib.
_HOMES = {
    "bound": "tangents",
    "color": "style",
    "convergence": "climbs",
    "density": "densities",
    "overview": "page",
    "pairs": "points",
    "scatter": "points",
    "selection": "criteria",
    "states": "series",
    "uncertainty": "doubt",
}

__all__ = [
    "bound",
    "color",
    "convergence",
    "density",
    "overview",
    "pairs",
    "scatter",
    "selection",
    "states",
    "uncertainty",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emcore.plot' has no attribute {name!r}")
    if find_spec("matplotlib") is None:
        raise ImportError(
            "Plots need matplotlib, which is not installed. Install the plot extra "
            """(pip install ".[plot]" in emcore's folder)."""
        )
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
