"""Gaussian-mixture EM in plain NumPy: the tests' oracle and the benchmarks' baseline.

It is written to be read, and shares no code with the rest of emcore. Covariances have
scikit-learn's shapes.
"""

import numpy as np

Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]


def log_joint(X: np.ndarray, parameters: Parameters, covariance_type: str) -> np.ndarray:
    """log(weight × density) of each row under each component."""
    weights, means, covariances = parameters
    n, d = X.shape
    result = np.empty((n, len(weights)))
    for k, mean in enumerate(means):
        covariance = covariances if covariance_type == "tied" else covariances[k]
        if covariance_type in ("full", "tied"):
            root = np.linalg.cholesky(covariance)
            whitened, scales = (X - mean) @ np.linalg.inv(root).T, np.diag(root)
        else:
            scales = np.sqrt(covariance) * np.ones(d)
            whitened = (X - mean) / scales
        distances = np.einsum("ij,ij->i", whitened, whitened)
        result[:, k] = -0.5 * (distances + d * np.log(2 * np.pi)) - np.log(scales).sum()
    with np.errstate(divide="ignore"):
        return result + np.log(weights)


def e_step(
    X: np.ndarray, parameters: Parameters, covariance_type: str
) -> tuple[np.ndarray, np.ndarray]:
    """The log-density of each row, and its responsibilities."""
    joint = log_joint(X, parameters, covariance_type)
    top = joint.max(axis=1, keepdims=True)
    odds = np.exp(joint - top)
    total = odds.sum(axis=1, keepdims=True)
    return (top + np.log(total))[:, 0], odds / total


def moments(
    X: np.ndarray, resp: np.ndarray, centres: np.ndarray, covariance_type: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's weight, and its first and second moments about `centres`."""
    firsts, seconds = [], []
    for r, centre in zip(resp.T, centres, strict=True):
        offsets = X - centre
        firsts.append(r @ offsets)
        if covariance_type in ("full", "tied"):
            seconds.append((r[:, None] * offsets).T @ offsets)
        else:
            seconds.append(r @ offsets**2)
    second = np.array(seconds)
    if covariance_type == "tied":
        second = second.sum(axis=0)
    elif covariance_type == "spherical":
        second = second.sum(axis=1)
    return resp.sum(axis=0), np.array(firsts), second


def m_step(
    X: np.ndarray, resp: np.ndarray, covariance_type: str, reg_covar: float = 0.0
) -> Parameters:
    d = X.shape[1]
    means = resp.T @ X / resp.sum(axis=0)[:, None]
    counts, _, scatter = moments(X, resp, means, covariance_type)
    divisor = {
        "full": counts[:, None, None],
        "tied": counts.sum(),
        "diag": counts[:, None],
        "spherical": counts * d,
    }[covariance_type]
    ridge = reg_covar * np.eye(d) if covariance_type in ("full", "tied") else reg_covar
    return counts / counts.sum(), means, scatter / divisor + ridge


def fit(
    X: np.ndarray,
    parameters: Parameters,
    covariance_type: str,
    n_steps: int,
    reg_covar: float = 0.0,
    sample_weight: np.ndarray | None = None,
) -> Parameters:
    """Weights, means and covariances after `n_steps` of EM."""
    for _ in range(n_steps):
        _, resp = e_step(X, parameters, covariance_type)
        if sample_weight is not None:
            resp *= sample_weight[:, None]
        parameters = m_step(X, resp, covariance_type, reg_covar)
    return parameters
