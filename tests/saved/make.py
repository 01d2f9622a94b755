"""Writes the files that are missing here. One that exists is a promise, and is left alone."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import emcore
from emcore import HMM, BayesianGaussianMixture, GaussianMixture, Mixture, hmm
from emcore import families as F

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))
from own_models import DEATHS, TwoPoissons  # noqa: E402
from test_own_family import OwnPoisson  # noqa: E402

REAL, COUNTS = ["a", "b"], ["m", "n"]
PARTS = {
    "gauss": (F.Gaussian("diag", censored="late"), ["a", "late"]),
    "log": (F.LogNormal(), "b"),
    "wait": (F.Exponential(), "wait"),
    "kind": (F.Categorical(), "kind"),
    "flag": (F.Bernoulli(), "flag"),
    "wins": (F.Binomial(trials=12), "wins"),
    "line": (F.LinearRegression(response="y"), ["a", "y"]),
    "rate": (F.PoissonRegression(response="m"), ["b", "m"]),
    "spread": (F.NegativeBinomial(), "n"),
}
ALL = ["a", "b", "wait", "kind", "flag", "wins", "y", "m", "n", "late"]
MODELS = {
    "gaussian-mixture": (GaussianMixture(2, fixed={"weights": [0.5, 0.5]}), REAL),
    "gaussian-vve": (GaussianMixture(2, covariance_type="VVE"), REAL),
    "bayesian-mixture": (BayesianGaussianMixture(3), REAL),
    "mixture-product": (Mixture(F.Product(**PARTS), 2), ALL),
    "mixture-noise": (Mixture(F.StudentT("tied"), 2, noise=True), REAL),
    "mixture-multinomial": (Mixture(F.Multinomial(), 2, prior="auto"), COUNTS),
    "mixture-own": (Mixture(OwnPoisson(), 2), COUNTS),
    "hmm-poisson": (HMM(F.Poisson(), 2, fixed={"transitions": {0: [0.9, 0.1]}}), COUNTS),
    "hmm-mixed": (HMM(F.Mixed(F.Gamma(), 2), 2), ["b"]),
    "hmm-dna": (HMM(F.DNA(), 2), ["base"]),
    "hmmlearn-gaussian": (hmm.GaussianHMM(2), REAL),
    "hmmlearn-gmm": (hmm.GMMHMM(2, 2, covariance_type="tied"), REAL),
    "hmmlearn-categorical": (hmm.CategoricalHMM(2), ["wins"]),
    "hmmlearn-multinomial": (hmm.MultinomialHMM(2), COUNTS),
    "hmmlearn-poisson": (hmm.PoissonHMM(2), COUNTS),
}


def simulated(n=120):
    rng, z = np.random.default_rng(0), np.arange(n) // 10 % 2
    a = rng.normal(3 * z, 1).round(2)
    return pd.DataFrame(
        {
            "a": a,
            "b": rng.gamma(10 + 15 * z, 0.2).round(2),
            "wait": rng.exponential(1 + 4 * z).round(2),
            "kind": np.array(["low", "mid", "höch"])[rng.binomial(2, 0.2 + 0.6 * z)],
            "flag": rng.binomial(1, 0.2 + 0.6 * z),
            "wins": rng.binomial(12, 0.3 + 0.4 * z),
            "y": rng.normal(a * (1 - 2 * z), 1).round(2),
            "m": rng.poisson(2 + 6 * z),
            "n": rng.poisson(rng.gamma(4, 2 - z)),
            "late": rng.binomial(1, 0.1, n),
            "base": np.array(list("ATGC"))[rng.binomial(3, 0.15 + 0.7 * z)],
        }
    )


def main():
    if not (HERE / "rows.csv").exists():
        simulated().to_csv(HERE / "rows.csv", index=False)
    rows = pd.read_csv(HERE / "rows.csv")
    for name, (model, columns) in MODELS.items():
        if not (path := HERE / f"v1-{name}.emcore").exists():
            X = rows[columns]
            effort = {"n_init": 2} if "n_init" in model.get_params() else {}
            emcore.save(model.set_params(random_state=0, **effort).fit(X), path)
            answers = {
                "class": type(model).__name__,
                "columns": columns,
                "log_likelihood": model.log_likelihood_,
                "score": model.score(X),
                "bic": model.bic(X) if hasattr(model, "bic") else None,
                "labels": "".join(map(str, model.predict(X))),
                "probabilities": model.predict_proba(X)[7:12].tolist(),
            }
            path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
    if not (path := HERE / "v1-run-em.emcore").exists():
        emcore.save(emcore.run_em(TwoPoissons(), DEATHS, (0.3, 1, 2.5)), path)


if __name__ == "__main__":
    main()
