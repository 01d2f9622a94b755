"""For each built-in family: data from two components, and its log-density by SciPy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse, stats

from emcore import families as F


@dataclass
class Case:
    family: Any
    X: Any
    #: (case, params) -> (n, K), leaving out what is NaN.
    log_density: Callable
    y: Any = None
    per_row: dict = field(default_factory=dict)
    labels: Any = None

    def fit(self, model, **keywords):
        return model.fit(self.X, self.y, **self.per_row, **keywords)

    def call(self, method, **keywords):
        return method(self.X, self.y, **self.per_row, **keywords)


def full(spreads, kind, K, d):
    if kind in ("full", "tied"):
        return np.broadcast_to(spreads, (K, d, d))
    return np.broadcast_to(spreads.reshape(K, -1), (K, d))[:, :, None] * np.eye(d)


def by_pattern(Y, K, logpdf):
    """logpdf(rows, seen, k) for each pattern of gaps."""
    result = np.zeros((len(Y), K))
    for seen in np.unique(~np.isnan(Y), axis=0):
        rows = (~np.isnan(Y) == seen).all(axis=1)
        for k in range(K if seen.any() else 0):
            result[rows, k] = logpdf(rows, seen, k)
    return result


def normal_logs(case, Y, centres, covariances):
    """`centres` is (K, n or 1, d)."""
    K, d = len(centres), Y.shape[1]
    matrices = full(covariances, case.family.covariance_type, K, d)
    if "censored" in case.per_row:
        sd = np.sqrt(matrices.diagonal(0, 1, 2))[:, None]
        return cells(stats.norm(centres, sd), Y, case.per_row["censored"])

    def logpdf(rows, seen, k):
        density = stats.multivariate_normal(cov=matrices[k][seen][:, seen])
        return density.logpdf((Y - centres[k])[rows][:, seen])

    return by_pattern(Y, K, logpdf)


def cells(law, X, sides=0):
    """Sums over the columns that are seen. `law` has parameters of shape (K, n or 1, d)."""
    logs = law.logpmf(X) if hasattr(law.dist, "logpmf") else law.logpdf(X)
    if np.any(sides):
        logs = np.where(sides > 0, law.logsf(X), np.where(sides < 0, law.logcdf(X), logs))
    return np.nansum(logs, axis=2).T


def gaussian_logs(case, p):
    return normal_logs(case, case.X, p["means"][:, None], p["covariances"])


def lognormal_logs(case, p):
    exact = case.per_row.get("censored", 0) == 0
    jacobian = np.nansum(np.log(case.X) * exact, axis=1, keepdims=True)
    return normal_logs(case, np.log(case.X), p["means"][:, None], p["covariances"]) - jacobian


def student_logs(case, p):
    scales = full(p["scales"], case.family.covariance_type, *p["means"].shape)

    def logpdf(rows, seen, k):
        law = stats.multivariate_t(p["means"][k, seen], scales[k][seen][:, seen], p["dofs"][k])
        return law.logpdf(case.X[rows][:, seen])

    return by_pattern(case.X, len(scales), logpdf)


def categorical_logs(case, p):
    result = np.zeros((len(case.X), len(p["probs"])))
    for j, column in enumerate(case.X.T):
        seen = ~np.isnan(column)
        codes = np.unique(column[seen], return_inverse=True)[1]
        result[seen] += np.log(p["probs"][:, j, codes] + 1e-300).T
    return result


def multinomial_logs(case, p):
    X = case.X.toarray() if sparse.issparse(case.X) else case.X

    def logpdf(rows, seen, k):
        counts, probs = X[rows][:, seen], p["probs"][k, seen]
        return stats.multinomial.logpmf(counts, counts.sum(axis=1), probs / probs.sum())

    return by_pattern(X, len(p["probs"]), logpdf)


def lines(case, p):
    return p.get("intercepts", np.zeros((1, 1)))[:, None] + case.X @ p["coefficients"].swapaxes(
        1, 2
    )


def regression_logs(case, p):
    Y = np.where(np.isnan(case.X).any(axis=1, keepdims=True), np.nan, case.y)
    return normal_logs(case, Y, lines(case, p), p["covariances"])


def nbinom_logs(case, p):
    size, mean = 1 / p["dispersions"][:, None], p["means"][:, None]
    return cells(stats.nbinom(size, size / (size + mean)), case.X)


def product_logs(case, p):
    parts = [
        (F.Gaussian(), case.X[:, :2], gaussian_logs, "size_"),
        (F.Categorical(), case.X[:, 2:3], categorical_logs, "kind_"),
        (F.Poisson(), case.X[:, 3:], poisson_logs, "visits_"),
    ]
    return sum(
        logs(Case(family, X, logs), {name.removeprefix(prefix): v for name, v in p.items()})
        for family, X, logs, prefix in parts
    )


def poisson_logs(case, p):
    return cells(stats.poisson(p["rates"][:, None]), case.X)


def _censor(case, rng):
    """Beyond random limits on both sides."""
    Y = case.X if case.y is None else case.y
    low = np.quantile(Y, 0.3 * rng.random(len(Y)), axis=0)
    high = np.quantile(Y, 1 - 0.4 * rng.random(len(Y)), axis=0)
    case.per_row["censored"] = (high < Y) * 1 - (low > Y)
    np.clip(Y, low, high, out=Y)
    return case


def make(name, n=400, d=3, K=2, gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.integers(K, size=n)
    kind, _, variant = name.partition("-")
    censored = variant == "censored"
    shape = variant if variant in ("tied", "diag", "spherical") else "diag" if censored else "full"
    # Each component is high in some columns and low in the others.
    level = np.array([np.roll(np.arange(K), j) for j in range(d)]).T / max(K - 1, 1)
    level = (level + rng.normal(size=(K, d)) * 0.05 * (K > 2))[z].clip(0, 1)
    noise = rng.normal(size=(n, d)) @ (np.eye(d) + rng.normal(size=(d, d)) * 0.5 / d)
    x = rng.normal(size=(n, 2))
    slopes = (x @ rng.normal(size=(K, 2, d)))[z, np.arange(n)]
    codes = rng.binomial(3, 0.15 + 0.7 * level) * 2.0 + 1
    if kind == "gaussian":
        case = Case(F.Gaussian(shape), 5 * level + noise, gaussian_logs)
    elif kind == "lognormal":
        case = Case(F.LogNormal(shape), np.exp(2 * level + 0.4 * noise), lognormal_logs)
    elif kind == "student":
        X = 8 * level + noise / np.sqrt(rng.chisquare(4, (n, 1)) / 4)
        case = Case(F.StudentT(shape), X, student_logs)
    elif kind == "bernoulli":
        X = (rng.random((n, d)) < 0.1 + 0.8 * level) * 1.0
        case = Case(F.Bernoulli(), X, lambda c, p: cells(stats.bernoulli(p["probs"][:, None]), c.X))
    elif kind == "binomial":
        trials = rng.integers(1, 30, size=n)
        case = Case(
            F.Binomial(),
            rng.binomial(trials[:, None], 0.2 + 0.5 * level) * 1.0,
            lambda c, p: cells(stats.binom(trials[:, None], p["probs"][:, None]), c.X),
            per_row={"trials": trials},
        )
    elif kind == "categorical":
        case = Case(F.Categorical(), codes * (1.5 if variant else 1), categorical_logs)
    elif kind == "multinomial":
        probs = (0.2 + level) / (0.2 + level).sum(axis=1, keepdims=True)
        X = rng.multinomial(rng.integers(5, 40, size=n), probs) * 1.0
        case = Case(F.Multinomial(), sparse.csr_array(X) if variant else X, multinomial_logs)
    elif kind == "poisson":
        case = Case(F.Poisson(), rng.poisson(1 + 9 * level) * 1.0, poisson_logs)
    elif kind == "nbinom":
        means = (2 + 40 * level) * (100 if variant else 1)
        case = Case(F.NegativeBinomial(), rng.poisson(rng.gamma(3, means / 3)) * 1.0, nbinom_logs)
    elif kind == "exponential":
        case = Case(
            F.Exponential(),
            rng.exponential(30**level),
            lambda c, p: cells(
                stats.expon(scale=1 / p["rates"][:, None]), c.X, c.per_row.get("censored", 0)
            ),
        )
    elif kind == "gamma":
        case = Case(
            F.Gamma(),
            rng.gamma(2 + 20 * level, 0.5),
            lambda c, p: cells(stats.gamma(p["shapes"][:, None], 0, 1 / p["rates"][:, None]), c.X),
        )
    elif kind == "regression":
        family = F.LinearRegression(shape, fit_intercept=variant != "origin")
        y = 3 * slopes + noise + 4 * level * family.fit_intercept
        case = Case(family, x + 5 * family.fit_intercept, regression_logs, y)
    elif kind == "loglinear":
        case = Case(
            F.PoissonRegression(),
            x,
            lambda c, p: cells(stats.poisson(np.exp(lines(c, p))), c.y),
            rng.poisson(np.exp(0.5 + 2 * level + 0.3 * slopes)) * 1.0,
        )
    else:
        family = F.Product(
            size=(F.Gaussian(), [0, 1]), kind=(F.Categorical(), 2), visits=(F.Poisson(), [3])
        )
        size = 4 * level[:, :1] + rng.normal(size=(n, 2))
        X = np.column_stack([size, codes[:, 0], rng.poisson(1 + 5 * level[:, -1])])
        case = Case(family, X, product_logs)
    if censored:
        _censor(case, rng)
    if gaps and not sparse.issparse(case.X):
        for values, share in (case.X, gaps if case.y is None else gaps / 5), (case.y, gaps):
            if values is not None:
                values[rng.random(values.shape) < share] = np.nan
    case.labels = z
    return case


NAMES = [
    *(f"{kind}{shape}" for kind in ("gaussian", "student", "regression")
      for shape in ("", "-tied", "-diag", "-spherical")),
    *(f"{kind}-censored" for kind in ("gaussian", "lognormal", "exponential", "regression")),
    "regression-origin", "lognormal", "bernoulli", "binomial", "categorical", "categorical-floats",
    "multinomial", "multinomial-sparse", "poisson", "nbinom", "nbinom-large", "exponential",
    "gamma", "loglinear", "product",
]  # fmt: skip
