"""The Gaussian on complete rows. Covariances have scikit-learn's shapes."""

import numpy as np

from emcore.reference.loop import Family, Values, average, posterior, run

Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]
NAMES = ("weights", "means", "covariances")


class Gaussian(Family):
    def __init__(
        self, X: np.ndarray, covariance_type: str = "full", reg_covar: float = 0.0
    ) -> None:
        self.X, self.covariance_type, self.reg_covar = X, covariance_type, reg_covar

    def log_density(self, params: Values) -> np.ndarray:
        X, kind, covariances = self.X, self.covariance_type, params["covariances"]
        n, d = X.shape
        result = np.empty((len(params["means"]), n))
        for k, mean in enumerate(params["means"]):
            covariance = covariances if kind == "tied" else covariances[k]
            if kind in ("full", "tied"):
                root = np.linalg.cholesky(covariance)
                whitened, scales = (X - mean) @ np.linalg.inv(root).T, np.diag(root)
            else:
                scales = np.sqrt(covariance) * np.ones(d)
                whitened = (X - mean) / scales
            distances = np.einsum("ij,ij->i", whitened, whitened)
            result[k] = -0.5 * (distances + d * np.log(2 * np.pi)) - np.log(scales).sum()
        return result

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        _, means, covariances = m_step(self.X, resp.T, self.covariance_type, self.reg_covar)
        return {"means": means, "covariances": covariances}


class DiagonalGaussian(Family):
    """The same as `Gaussian(X, "diag")` by matrix products: faster, but lost at a large offset."""

    def __init__(self, X: np.ndarray) -> None:
        self.powers = np.hstack([X, X * X])

    def log_density(self, params: Values) -> np.ndarray:
        means, variances = params["means"], params["covariances"]
        levels = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1, keepdims=True)
        return np.hstack([means / variances, -0.5 / variances]) @ self.powers.T - 0.5 * levels

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        means, squares = np.hsplit(average(resp, self.powers), 2)
        return {"means": means, "covariances": squares - means**2}


def whiten(offsets: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The squared Mahalanobis length of each column of `offsets`, and log det(2π covariance)."""
    root = np.linalg.cholesky(covariance)
    whitened = np.dot(np.linalg.inv(root), offsets)
    return np.einsum("ij,ij->j", whitened, whitened), np.log(2 * np.pi * np.diag(root) ** 2).sum()


def log_joint(X: np.ndarray, parameters: Parameters, covariance_type: str) -> np.ndarray:
    """log(weight × density) of each row under each component."""
    logs = Gaussian(X, covariance_type).log_density(dict(zip(NAMES, parameters, strict=True)))
    with np.errstate(divide="ignore"):
        return logs.T + np.log(parameters[0])


def e_step(
    X: np.ndarray, parameters: Parameters, covariance_type: str
) -> tuple[np.ndarray, np.ndarray]:
    """The log-density of each row, and its responsibilities."""
    params = dict(zip(NAMES, parameters, strict=True))
    scores, resp = posterior(Gaussian(X, covariance_type), params)
    return scores, resp.T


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
    start = dict(zip(NAMES, parameters, strict=True))
    params = run(Gaussian(X, covariance_type, reg_covar), start, n_steps, sample_weight)
    return params["weights"], params["means"], params["covariances"]
