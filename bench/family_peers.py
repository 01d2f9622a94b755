"""The other libraries, each set up at a problem's start so that only its steps are timed.

A peer has `step`, `score_samples` and `predict_proba`. `offset` is what its log-densities leave
out, and `tolerance` is how near to emcore's they must be, on average.
"""

import numpy as np
import pytest

from emcore import reference
from emcore.reference.product import own


class NumPy:
    tolerance, offset = 1e-7, 0.0

    def __init__(self, problem, threads):
        self.family, self.params = problem.twin(), problem.start

    def step(self):
        self.params = reference.run(self.family, self.params, 1)

    def score_samples(self):
        return reference.posterior(self.family, self.params)[0]

    def predict_proba(self):
        return reference.posterior(self.family, self.params)[1].T


class Pomegranate:
    """In float32, which its accumulators assume, with no data checks and tensors made beforehand.

    Its StudentT is another model: independent columns, fixed degrees of freedom and the normal's
    M-step. Its products take one column a part, all of one dtype, so they cannot hold a full
    Gaussian, or a categorical beside real numbers.
    """

    # Its float32 sums over a million rows move a full covariance this much.
    tolerance = 0.03
    #: The class, and its arguments from one component's parameters.
    KINDS = {
        "full": ("Normal", lambda p: (p["means"], p["covariances"], "full")),
        "diag": ("Normal", lambda p: (p["means"], p["covariances"], "diag")),
        "lognormal": ("LogNormal", lambda p: (p["means"], p["covariances"], "full")),
        "exponential": ("Exponential", lambda p: (1 / p["rates"],)),
        "gamma": ("Gamma", lambda p: (p["shapes"], p["rates"])),
        "bernoulli": ("Bernoulli", lambda p: (p["probs"],)),
        "categorical": ("Categorical", lambda p: (p["probs"],)),
        "categorical, gaps": ("Categorical", lambda p: (p["probs"],)),
        "poisson": ("Poisson", lambda p: (p["rates"],)),
    }

    def __init__(self, problem, threads):
        kind, X = problem.kind, problem.X
        require(kind, self.KINDS, {"diag", "exponential", "gamma", "bernoulli", "poisson"})
        self.laws = pytest.importorskip("pomegranate.distributions")
        import torch
        from pomegranate.gmm import GeneralMixtureModel

        torch.set_num_threads(threads)
        start = {name: torch.tensor(v, dtype=torch.float32) for name, v in problem.start.items()}
        weights = start.pop("weights")
        components = [
            self.component(kind, {name: v[k].clone() for name, v in start.items()})
            for k in range(len(weights))
        ]
        self.model = GeneralMixtureModel(components, weights, check_data=False)
        coded = kind in ("categorical", "categorical, gaps")
        self.X = torch.tensor(np.nan_to_num(X), dtype=torch.int32 if coded else torch.float32)
        if kind == "categorical, gaps":
            self.X = torch.masked.MaskedTensor(self.X, torch.tensor(~np.isnan(X)))
        # Its log-normal has no Jacobian.
        self.offset = -np.log(X).sum(axis=1) if kind == "lognormal" else 0.0

    def component(self, kind, params):
        if isinstance(kind, list):
            columns = [
                self.component(part, {name: v[[j]] for name, v in own(params, prefix).items()})
                for prefix, part, span in kind
                for j in range(len(span))
            ]
            return self.laws.IndependentComponents(columns, check_data=False)
        name, arguments = self.KINDS[kind]
        return getattr(self.laws, name)(*arguments(params), check_data=False)

    def step(self):
        self.model.summarize(self.X)
        self.model.from_summaries()

    def score_samples(self):
        return self.model.log_probability(self.X).numpy()

    def predict_proba(self):
        return self.model.predict_proba(self.X).numpy()


class StepMix:
    """In float64, with categories one-hot encoded beforehand and no ridge.

    It sums rows one after another, which float32 cannot bear for a million. Its `fit` always makes
    a random start, so `step` is the body of that loop, which also spares it the input checks.
    """

    tolerance, offset = 1e-7, 0.0
    KINDS = {
        "full": "gaussian_full",
        "diag": "gaussian_diag",
        "diag, gaps": "gaussian_diag_nan",
        "bernoulli": "bernoulli",
        "categorical": "categorical",
        "categorical, gaps": "categorical_nan",
    }

    def __init__(self, problem, threads):
        kind, start, self.X = problem.kind, problem.start, problem.X
        require(kind, self.KINDS, {"full", "diag", "bernoulli"})
        stepmix = pytest.importorskip("stepmix.stepmix")
        if isinstance(kind, list):
            measurement, settings, params = {}, None, {}
            for prefix, part, span in kind:
                options, params[prefix] = self.emission(part, own(start, prefix))
                measurement[prefix] = {"model": self.KINDS[part], "n_columns": len(span)} | options
        else:
            measurement, (settings, params) = self.KINDS[kind], self.emission(kind, start)
        if kind in ("categorical", "categorical, gaps"):
            ones = (self.X[..., None] == np.arange(start["probs"].shape[2])).astype(float)
            ones[np.isnan(self.X)] = np.nan
            self.X = ones.reshape(len(ones), -1)
        K, d = len(start["weights"]), self.X.shape[1]
        self.model = stepmix.StepMix(K, measurement=measurement, measurement_params=settings)
        self.model._check_initial_parameters(self.X)
        self.model.set_parameters(
            {"weights": start["weights"], "measurement": params, "measurement_in": d}
        )

    @staticmethod
    def emission(kind, params):
        """Its settings and its parameters."""
        if kind == "bernoulli":
            return {}, {"pis": params["probs"]}
        if kind.startswith("categorical"):
            K, d, levels = params["probs"].shape
            sizes = {"max_n_outcomes": levels, "total_outcomes": d * levels}
            return {"integer_codes": False} | sizes, {"pis": params["probs"].reshape(K, -1)} | sizes
        settings = {} if kind == "diag, gaps" else {"reg_covar": 0.0}
        return settings, {name: params[name].copy() for name in ("means", "covariances")}

    def step(self):
        self.model._m_step(self.X, self.predict_proba())

    def score_samples(self):
        """It has only their mean, which costs the same."""
        return self.model._e_step(self.X)[0]

    def predict_proba(self):
        return np.exp(self.model._e_step(self.X)[1])


def require(kind, alone, as_parts):
    known = {part for _, part, _ in kind} <= as_parts if isinstance(kind, list) else kind in alone
    if not known:
        pytest.skip("the peer lacks this family")


PEERS = {"NumPy": NumPy, "pomegranate": Pomegranate, "StepMix": StepMix}
