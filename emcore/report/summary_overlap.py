"""How well components can be told apart, from a sample of the model itself.

A row comes from f or g with equal chance, and is given to the one with the higher density. That is
wrong with probability ∫ min(f, g) / 2, which is the mean of min(1, g / f) / 2 over draws from f.
"""

from typing import Any, NamedTuple

import numpy as np

from emcore.execute.memory import MemoryRows
from emcore.report.view import View
from emcore.table import Table

#: Draws from each component. With the most, the standard error is below 0.004.
LEAST_DRAWS, MOST_DRAWS = 25, 5000
#: In all: multiplications, and cells drawn. Labels are Python objects, and cost ten times as much.
WORK, CELLS = 1e9, 2e6


class Overlap(NamedTuple):
    #: For each component asked about: the one that is most like it, and the chance of confusion.
    nearest: np.ndarray
    confusion: np.ndarray
    n_draws: int


def overlap(
    view: View, shown: np.ndarray, rivals: np.ndarray, columns: list[Any]
) -> Overlap | None:
    """Of the components `shown` with all `rivals`. None if the family cannot be sampled as it is.

    `columns` are those of the table that the family expects.
    """
    family, rng = view.family, np.random.default_rng(0)
    if family.inputs() or family.models_y:
        return None
    K, size = len(view.weights), sum(value.size for value in view.values.values())
    cells = (len(columns) + K) * (1 if family.numeric.all() else 10)
    n = int(np.clip(min(WORK / size, CELLS / cells) / len(shown), LEAST_DRAWS, MOST_DRAWS))
    errors, gaps = np.empty((2, len(shown), K))
    n_batches = min(len(shown), 1 + int(n * len(shown) * cells / CELLS))
    for at in np.array_split(np.arange(len(shown)), n_batches):
        labels = shown[at].repeat(n)
        with np.errstate(all="ignore"):
            try:
                logs = _log_densities(view, labels, columns, rng)
            except (NotImplementedError, ValueError):
                return None
            ratios = logs - logs[np.arange(len(labels)), labels, None]
            ratios = np.minimum(ratios, 0).reshape(len(at), n, K)
            errors[at], gaps[at] = np.exp(ratios).mean(axis=1) / 2, -ratios.mean(axis=1)
    # Draws from either of a pair estimate the same number.
    errors[:, shown] = (errors[:, shown] + errors[:, shown].T) / 2
    excluded = ~np.isin(np.arange(K), rivals) | (np.arange(K) == shown[:, None])
    # Where no draw comes near another component, the log-densities still tell which is nearest.
    nearest = np.lexsort((gaps, -errors.round(6), excluded))[:, 0]
    return Overlap(nearest, errors[np.arange(len(shown)), nearest], n)


def _log_densities(
    view: View, labels: np.ndarray, columns: list[Any], rng: np.random.Generator
) -> np.ndarray:
    family, n = view.family, len(labels)
    blank = np.full((n, family.d), np.nan)
    drawn = family.decode(family.draw(Table(np.empty((n, 0))), blank, view.components, labels, rng))
    own = family.columns or list(range(len(drawn)))
    places = {name: j for j, name in enumerate(dict.fromkeys(columns + own + family.references()))}
    # The other columns are unused, or say that nothing is censored.
    cells = np.zeros((n, len(places)), float if family.numeric.all() else object, order="F")
    for name, column in zip(own, drawn, strict=True):
        cells[:, places[name]] = column
    table = Table(cells)
    table.labels = list(places)
    family, matrix, _ = family.read(table)
    return MemoryRows(matrix).evaluate(
        np.ones(len(view.weights)), family.build(view.values), "log_joint"
    )
