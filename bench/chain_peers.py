"""The other HMM libraries, each set up at a problem's start so that only its steps are timed.

A peer's `step` is an E-step and an M-step, and returns the log-likelihood that it began at.
"""

from functools import partial

import numpy as np
import pytest

from emcore import reference


def hmmlearn_style(module, kind, K, **settings):
    """An estimator of `hmmlearn.hmm`, or of `emcore.hmm`."""
    if kind == "categorical":
        return module.CategoricalHMM(K, **settings)
    if kind == "poisson":
        return module.PoissonHMM(K, **settings)
    return module.GaussianHMM(K, covariance_type=kind, **settings)


def at_start(module, problem, **settings):
    start, K = problem.start, len(problem.start["start_probs"])
    model = hmmlearn_style(module, problem.kind, K, init_params="", **settings)
    names = {
        "start_probs": "startprob_",
        "transitions": "transmat_",
        "probs": "emissionprob_",
        "rates": "lambdas_",
        "means": "means_",
        "covariances": "covars_",
    }
    for name, value in start.items():
        setattr(model, names[name], value.copy())
    return model


class NumPy:
    def __init__(self, problem):
        (self.family, self.params), self.lengths = problem.twin(), problem.lengths

    def step(self):
        total, self.params = reference.baum_welch_step(self.family, self.params, self.lengths)
        return total


class Hmmlearn:
    """The body of `fit`'s loop, so that its checks of the data are not charged to a step."""

    def __init__(self, problem):
        hmm = pytest.importorskip("hmmlearn.hmm")
        # Every other prior is flat by default.
        flat = {"covars_prior": 0} if "covariances" in problem.start else {}
        self.model = at_start(hmm, problem, implementation="scaling", **flat)
        self.data = problem.X, problem.lengths
        self.model._init(*self.data)
        self.model._check()

    def step(self):
        stats, total = self.model._do_estep(*self.data)
        self.model._do_mstep(stats)
        return total


class Dynamax:
    """The body of `fit_em`'s loop, compiled beforehand, since `fit_em` compiles at every call.

    XLA takes every core that the process may use, whatever `--threads` says.
    """

    #: A Dirichlet's mode is NaN unless every concentration is above 1.
    FLAT = 1 + 1e-12

    def __init__(self, problem):
        if np.ptp(problem.lengths):
            pytest.skip("dynamax batches only sequences of one length")
        self.jax = jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        model, self.params, props = self.build(problem)
        batch = problem.X.reshape(len(problem.lengths), -1, problem.X.shape[1])
        self.batch = jax.device_put(batch.astype(float) if problem.kind == "poisson" else batch)
        state = model.initialize_m_step_state(self.params, props)

        def step(params, batch):
            stats, totals = jax.vmap(partial(model.e_step, params))(batch)
            return model.m_step(params, props, stats, state)[0], totals.sum()

        self.compiled = jax.jit(step).lower(self.params, self.batch).compile()

    def build(self, problem):
        """`(model, parameters, their properties)`, with priors as flat as they can be."""
        models = pytest.importorskip("dynamax.hidden_markov_model")
        start = self.jax.device_put(problem.start)
        shape = len(start["start_probs"]), problem.X.shape[1]
        flat = dict.fromkeys(
            ["initial_probs_concentration", "transition_matrix_concentration"], self.FLAT
        )
        if problem.kind == "categorical":
            model = models.CategoricalHMM(
                *shape, start["probs"].shape[1], emission_prior_concentration=self.FLAT, **flat
            )
            given = {"emission_probs": start["probs"][:, None]}
        elif problem.kind == "poisson":
            model = models.PoissonHMM(
                *shape, emission_prior_concentration=self.FLAT, emission_prior_rate=1e-12, **flat
            )
            given = {"emission_rates": start["rates"]}
        elif problem.kind == "diag":
            # The mode divides by half the rows plus the concentration plus 3/2, so this cancels.
            model = models.DiagonalGaussianHMM(
                *shape,
                emission_prior_concentration=-1.5,
                emission_prior_mean_concentration=1e-12,
                emission_prior_scale=1e-12,
                **flat,
            )
            scales = start["covariances"] ** 0.5
            given = {"emission_means": start["means"], "emission_scale_diags": scales}
            # It draws a start even when given one, and this prior cannot be drawn from.
            given |= {"method": "kmeans", "emissions": self.jax.device_put(problem.X[:100])}
        else:
            pytest.skip(f"dynamax is not set up for {problem.kind}")
        return model, *model.initialize(
            initial_probs=start["start_probs"], transition_matrix=start["transitions"], **given
        )

    def step(self):
        self.params, total = self.jax.block_until_ready(self.compiled(self.params, self.batch))
        return float(total)
