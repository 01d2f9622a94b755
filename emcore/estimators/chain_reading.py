"""Sequences as a model has read them, and errors that name a place in them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from emcore.checks import as_weights
from emcore.estimators.series import Series
from emcore.execute.sequences import Impossible, Sequences
from emcore.families.base import Family
from emcore.table import Table


class Reading(NamedTuple):
    series: Series
    table: Table
    family: Family
    data: Sequences
    #: These two are of all the sequences, whatever they weigh.
    bounds: np.ndarray
    labels: np.ndarray | None


@contextmanager
def naming_the_row(reading: Reading) -> Iterator[None]:
    try:
        yield
    except Impossible as error:
        family, labels = reading.family, reading.labels
        value: Any = "a value"
        if family.d == 1 and not (family.numeric[0] or reading.table.sparse):
            code = family.outcomes(reading.table.take(np.array([error.row])))
            value = "a gap" if np.isnan(code[0, 0]) else repr(family.decode(code)[0].tolist()[0])
        if labels is not None and labels[error.row] >= 0:
            value += f" with the label {labels[error.row]}"
        raise ValueError(
            f"X has {value} at {place_of(error.row, reading.bounds)}, which has probability 0 in "
            "every state that the chain can be in there."
        ) from None


def place_of(row: int, bounds: np.ndarray) -> str:
    s = int(bounds.searchsorted(row, "right")) - 1
    return f"position {row - bounds[s]}" + f" of sequence {s}" * (len(bounds) > 2)


def sequence_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if np.ndim(sample_weight) == 1 and len(sample_weight) != count:
        raise ValueError(
            f"sample_weight has {len(sample_weight)} values, but needs one for each sequence, "
            f"and there are {count}."
        )
    return as_weights(sample_weight, count)
