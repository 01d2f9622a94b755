"""A model of each of hmmlearn's classes, with rows from it."""

import numpy as np

import emcore.hmm

K, D, M = 3, 2, 2
KINDS = ["diag", "full", "tied", "spherical"]
CASES = [
    *(f"{title}-{kind}" for title in ("GaussianHMM", "GMMHMM") for kind in KINDS),
    "CategoricalHMM",
    "MultinomialHMM",
    "PoissonHMM",
]
LENGTHS = [120, 1, 79, 100]


def covariances(kind, n, rng):
    roots = rng.normal(size=(n, D, D))
    full = roots @ roots.swapaxes(1, 2) / 3 + np.eye(D)
    return {"full": full, "tied": full[0], "diag": full[:, 0] ** 2 + 1, "spherical": full[:, 0, 0]}[
        kind
    ]


def parameters(case, seed):
    rng, (title, _, kind) = np.random.default_rng(seed), case.partition("-")
    values = {"startprob_": rng.dirichlet([5] * K), "transmat_": rng.dirichlet([2] * K, K) / 2}
    values["transmat_"] += np.eye(K) / 2
    places = 4.0 * np.arange(K)[:, None]
    if title == "GaussianHMM":
        values["means_"] = places + rng.normal(size=(K, D))
        values["covars_"] = covariances(kind, K, rng)
    elif title == "GMMHMM":
        values["weights_"] = rng.dirichlet([9] * M, K)
        values["means_"] = 2 * places[:, None] + [[0], [3]] + rng.normal(size=(K, M, D)) / 2
        values["covars_"] = np.array([covariances(kind, M, rng) for _ in range(K)])
    elif title == "PoissonHMM":
        values["lambdas_"] = 2 * places + rng.uniform(1, 2, (K, D))
    else:
        values["emissionprob_"] = (rng.dirichlet([2] * 4, K) + np.eye(K, 4)) / 2
    return values


def build(case, values=None, library=emcore.hmm, **settings):
    title, _, kind = case.partition("-")
    own = {"GMMHMM": {"n_mix": M}, "MultinomialHMM": {"n_trials": 6}}.get(title, {})
    own |= {"covariance_type": kind} if kind else {}
    model = getattr(library, title)(K, **own | settings)
    for name, value in (values or {}).items():
        setattr(model, name, np.copy(value))
    return model


def rows(case):
    return build(case, parameters(case, 0)).sample(sum(LENGTHS), random_state=0)[0]
