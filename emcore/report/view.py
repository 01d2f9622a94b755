"""Any fitted mixture or hidden Markov model, in the one form that reports and plots read."""

from typing import Any, NamedTuple

import numpy as np

from emcore.families.base import Family
from emcore.families.contract import Values


class View(NamedTuple):
    #: It knows the model's columns.
    family: Family
    components: Any
    #: Of a mixture, with any noise last. Of a chain, the states' shares in the long run.
    weights: np.ndarray
    #: Of a chain: the start probabilities, and below them the transitions.
    moves: np.ndarray | None = None

    @property
    def values(self) -> Values:
        """The family's parameters by name."""
        return self.family.named(self.components)


def view_of(model: Any) -> View:
    """Raises NotFittedError for a model without parameters."""
    if not hasattr(model, "_view"):
        raise TypeError(f"Expected a mixture or an HMM of emcore's, not {type(model).__name__}.")
    return model._view()
