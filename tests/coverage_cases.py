"""Models with known parameters, and how often intervals from their data hold those."""

import numpy as np

from emcore import HMM, GaussianMixture, Mixture, families


def gaussian(rng):
    truth = {
        "weights": np.array([0.4, 0.6]),
        "means": np.array([[0.0, 0], [3, 2]]),
        "covariances": np.array([[[1, 0.4], [0.4, 1]], [[1.5, -0.3], [-0.3, 0.8]]]),
    }
    z = rng.choice(2, 1000, p=truth["weights"])
    noise = np.linalg.cholesky(truth["covariances"])[z] @ rng.normal(size=(1000, 2, 1))
    return GaussianMixture(2), truth["means"][z] + noise[:, :, 0], {}, truth


def poisson(rng):
    truth = {"weights": np.array([0.6, 0.4]), "rates": np.array([[2.0], [7]])}
    counts = np.bincount(rng.poisson(truth["rates"][rng.choice(2, 1000, p=truth["weights"]), 0]))
    return Mixture(families.Poisson(), 2), np.arange(len(counts)), {"sample_weight": counts}, truth


def chains(rng, count, length):
    truth = {
        "start_probs": np.array([0.4, 0.6]),
        "transitions": np.array([[0.9, 0.1], [0.2, 0.8]]),
        "means": np.array([[0.0], [2.5]]),
        "covariances": np.array([[1.0], [1.5]]),
    }
    draws, z = rng.random((length, count)), np.zeros((length, count), int)
    for t in range(length):
        z[t] = draws[t] < (truth["transitions"][z[t - 1], 1] if t else truth["start_probs"][1])
    z = z.T.ravel()
    X = rng.normal(truth["means"][z], np.sqrt(truth["covariances"][z]))
    return HMM(families.Gaussian("diag"), 2), X, {"lengths": [length] * count}, truth


CASES = {
    "Gaussian mixture": gaussian,
    "Poisson mixture": poisson,
    "HMM, one sequence": lambda rng: chains(rng, 1, 1000),
    "HMM, 100 sequences": lambda rng: chains(rng, 100, 10),
}


def coverage(case, method, n_datasets, n_resamples=199, n_init="auto"):
    """By label, the share of data sets whose 95% interval held the truth."""
    rng, hits = np.random.default_rng(0), {}
    for seed in range(n_datasets):
        model, X, data, truth = CASES[case](rng)
        model.set_params(random_state=seed, n_init=n_init, n_threads=1).fit(X, **data)
        found = model.standard_errors(X, method, n_resamples=n_resamples, **data)
        order = np.argsort(
            found.estimates["rates" if "rates" in truth else "means"][:, 0]
        ).argsort()
        for name, values in truth.items():
            values = values[order][:, order] if name == "transitions" else values[order]
            held = (found.lower[name] <= values) & (values <= found.upper[name])
            held = held[order][:, order] if name == "transitions" else held[order]
            if name != "start_probs" or len(data["lengths"]) > 1:
                for label, hit in zip(found.labels[name].flat, held.flat, strict=True):
                    hits.setdefault(label, []).append(hit)
    return {label: np.mean(each) for label, each in hits.items() if label}
