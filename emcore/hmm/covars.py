"""`GaussianHMM.covars_`, which is read as full matrices but stored in its structure's shape."""

import numpy as np

from emcore.families.covariance import SPHERICAL, Structure, as_positive_definite


def expanded(values: np.ndarray, structure: Structure, K: int, d: int) -> np.ndarray:
    each = structure.each(values, K, d)
    return each if structure.matrices else each[:, :, None] * np.eye(each.shape[1])


def compact(values: np.ndarray, structure: Structure, K: int) -> np.ndarray:
    """From either form. The number of columns may not be known yet."""
    d = values.shape[-1] if values.ndim else 1
    if values.shape == (K, d, d) and structure.shared:
        _require((values == values[0]).all(), structure, "the same matrix for every state")
        values = values[0]
    elif values.shape == (K, d, d) and not structure.matrices:
        _require(not (values * (1 - np.eye(d))).any(), structure, "diagonal matrices")
        values = values.diagonal(0, 1, 2)
    if structure == SPHERICAL and values.shape[:1] == (K,):
        values = values.reshape(K, -1)
        _require((values == values[:, :1]).all(), structure, "one variance for each state")
        values = values[:, 0]
    return as_positive_definite("covars_", values, structure, K, d)


def _require(holds: bool | np.bool_, structure: Structure, what: str) -> None:
    if not holds:
        raise ValueError(f"With covariance_type={structure.name!r}, covars_ must hold {what}.")
