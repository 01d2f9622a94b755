"""The kernels as functions on arrays, for other libraries.

This module loads only NumPy. Each function checks its arguments, then runs without the GIL on
`n_threads` threads (by default, all that the process may use), with the same bits at any count.

Matrices are read in place, in any layout. Results are float64. `out`, if given, must be a
writable, C-contiguous float64 array of the result's shape, and is returned.
"""

from math import isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emcore import _native
from emcore.checks import (
    DTYPES,
    MAX_STATES,
    as_bounds,
    as_floats,
    as_laws,
    as_proportions,
    as_weights,
    check_setting,
)
from emcore.em.stats import Stats
from emcore.execute.memory import MemoryRows
from emcore.execute.sequences import Impossible
from emcore.families.covariance import as_positive_definite
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians

__all__ = [
    "GaussianParameters",
    "Smoothed",
    "Stats",
    "forward",
    "forward_backward",
    "gaussian_e_step",
    "gaussian_log_density",
    "gaussian_m_step",
    "logsumexp",
    "responsibilities",
    "viterbi",
]

Floats = NDArray[np.float64]


class GaussianParameters(NamedTuple):
    """In scikit-learn's shapes."""

    weights: Floats
    means: Floats
    covariances: Floats


class Smoothed(NamedTuple):
    """What `forward_backward` returns."""

    log_likelihood: float
    #: Of each state at each row, given the whole sequence, (n, K).
    posteriors: Floats
    #: The expected number of sequences that begin in each state, (K,).
    start_counts: Floats
    #: The expected number of moves from state i to state j, (K, K).
    transition_counts: Floats


def logsumexp(a: ArrayLike, *, out: Floats | None = None, n_threads: int | None = None) -> Floats:
    """log Σ_k exp(a[i, k]) for each row of an (n, K) matrix. Infinities and NaN carry through."""
    return _from_logs("a", a, "scores", out, n_threads)[1]


def responsibilities(
    log_joint: ArrayLike, *, out: Floats | None = None, n_threads: int | None = None
) -> Floats:
    """Each row of exp(log_joint), (n, K), scaled to sum to 1. `out` may be `log_joint` itself.

    Raises ValueError if a row has a NaN or no finite maximum; `out` is then undefined.
    """
    total, result = _from_logs("log_joint", log_joint, "posterior", out, n_threads)
    if not isfinite(total):
        bad = ~(np.abs(result.sum(axis=1) - 1) < 0.5)
        if bad.any():
            raise ValueError(f"Row {bad.argmax()} of log_joint has a NaN, or no finite maximum.")
    return result


def gaussian_log_density(
    X: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str = "full",
    *,
    out: Floats | None = None,
    n_threads: int | None = None,
) -> Floats:
    """log N(X[i] | means[k], covariances[k]) as (n, K). Cells that are NaN are left out."""
    rows = _rows(X, None, n_threads)
    components = _components(means, covariances, covariance_type, rows.n_columns)
    K = len(components.means)
    out = _out("out", out, (rows.n_rows, K), rows.values)
    return rows.evaluate(np.ones(K), components, "log_joint", out) if rows.n_rows else out


def gaussian_e_step(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str = "full",
    *,
    sample_weight: ArrayLike | None = None,
    out: Stats | None = None,
    n_threads: int | None = None,
) -> Stats:
    """The E-step of a Gaussian mixture in one pass, with no (n, K) array.

    The result has `log_likelihood`, `weight` and `arrays`: each component's count (K,), and its
    first (K, d) and second moments (in the shape of `covariances`) about `means`. Results for
    disjoint rows at the same parameters add with `+`. If `out` is an earlier result, this one is
    added to it in place. Cells that are NaN are missing at random.
    """
    rows = _rows(X, sample_weight, n_threads)
    components = _components(means, covariances, covariance_type, rows.n_columns)
    shapes = _shapes(components)
    weights = as_proportions("weights", weights, len(components.means))
    if out is not None:
        for array, shape in zip(_arrays("out", out), shapes, strict=True):
            _out("Each array of out", array, shape)
    stats = rows.accumulate(weights, components)
    if out is None:
        return stats
    out.log_likelihood += stats.log_likelihood
    out.weight += stats.weight
    for total, part in zip(out.arrays, stats.arrays, strict=True):
        total += part
    return out


def gaussian_m_step(
    stats: Stats,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str = "full",
    *,
    reg_covar: float = 0.0,
    out: GaussianParameters | None = None,
) -> GaussianParameters:
    """The new parameters, from statistics that were taken at `means` and `covariances`.

    `reg_covar` is added to each variance. A component with no weight keeps its parameters.
    `out` may hold the current parameters, which are then replaced.
    """
    check_setting("reg_covar", reg_covar, Real)
    current = _components(means, covariances, covariance_type, None)
    shapes = _shapes(current)
    counts, *moments = (
        as_floats(f"stats.arrays[{i}]", array, shape)
        for i, (array, shape) in enumerate(zip(_arrays("stats", stats), shapes, strict=True))
    )
    if counts.min() < 0 or not counts.any():
        raise ValueError(
            f"The counts in stats must be at least 0, and not all 0, but are {counts}."
        )
    family = Gaussian(current.structure).using(ridge=float(reg_covar))
    result = GaussianParameters(
        counts / counts.sum(), *family.estimate(counts, counts, tuple(moments), current)
    )
    if out is None:
        return result
    if not (isinstance(out, tuple) and [isinstance(a, np.ndarray) for a in out] == [True] * 3):
        raise ValueError("out must hold three arrays: weights, means and covariances.")
    targets = [_out("Each array of out", *pair) for pair in zip(out, shapes, strict=True)]
    for target, values in zip(targets, result, strict=True):
        target[...] = values
    return GaussianParameters(*targets)


def forward_backward(
    log_likelihoods: ArrayLike,
    start_probs: ArrayLike,
    transitions: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    out: Floats | None = None,
    n_threads: int | None = None,
) -> Smoothed:
    """The E-step of a hidden Markov chain, from each row's log-density in each state, (n, K).

    `lengths` are those of the sequences that follow one another. An entry may be -inf, and a row of
    zeros is a missing observation. Raises ValueError if a sequence is impossible.
    """
    run = _ChainRun.of(log_likelihoods, start_probs, transitions, lengths, n_threads)
    out, n = _out("out", out, run.logs.shape, run.logs), len(run.logs)
    total, (_, moves) = _native.kernels().chain_accumulate(
        *run[:4], None, 1, n, True, run.n_threads, None, out
    )
    return Smoothed(run.checked(total), out, moves[0], moves[1:])


def forward(
    log_likelihoods: ArrayLike,
    start_probs: ArrayLike,
    transitions: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    out: Floats | None = None,
    n_threads: int | None = None,
) -> tuple[float, Floats]:
    """The log-likelihood, and each state's probability at each row given the rows up to it."""
    run = _ChainRun.of(log_likelihoods, start_probs, transitions, lengths, n_threads)
    total, filtered = run.evaluate("filtered", _out("out", out, run.logs.shape, run.logs))
    return run.checked(total), filtered


def viterbi(
    log_likelihoods: ArrayLike,
    start_probs: ArrayLike,
    transitions: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    n_threads: int | None = None,
) -> tuple[float, NDArray[np.intp]]:
    """The likeliest path of states, after the logarithm of its joint probability with the data."""
    run = _ChainRun.of(log_likelihoods, start_probs, transitions, lengths, n_threads)
    total, path = run.evaluate("path")
    return run.checked(total), path


class _ChainRun(NamedTuple):
    kernel: Any
    logs: np.ndarray
    chain: Any
    bounds: np.ndarray
    n_threads: int

    @staticmethod
    def of(logs: Any, start: Any, transitions: Any, lengths: Any, n_threads: Any) -> "_ChainRun":
        logs = _matrix("log_likelihoods", logs)
        n, K = logs.shape
        if not n or K > MAX_STATES:
            raise ValueError(
                f"log_likelihoods needs a row, and at most {MAX_STATES} columns, but has the shape "
                f"{logs.shape}."
            )
        start = as_laws("start_probs", start, (K,))
        moves, module = as_laws("transitions", transitions, (K, K)), _native.kernels()
        kernel, chain = module.Tabulated(np.ones(K)), module.Chain(np.vstack([start, moves]))
        return _ChainRun(kernel, logs, chain, as_bounds(lengths, n), _threads(n_threads))

    def evaluate(self, what: str, out: Floats | None = None) -> tuple[float, Any]:
        return _native.kernels().chain_evaluate(*self[:4], what, self.n_threads, None, out)[:2]

    def checked(self, total: float) -> float:
        if isfinite(total):
            return total
        if (bad := ~(self.logs.max(axis=1) < np.inf)).any():
            raise ValueError(f"Row {bad.argmax()} of log_likelihoods has a NaN or +inf.")
        cause = str(Impossible.first(self.evaluate("scores")[1]))
        raise ValueError(f"{cause[0].upper()}{cause[1:]}.")


def _from_logs(name: str, a: Any, what: str, out: Any, n_threads: Any) -> tuple[float, Floats]:
    a, module = _matrix(name, a), _native.kernels()
    # A tile is read whole before its own rows are written.
    same = out is a and what == "posterior"
    out = _out("out", out, a.shape if what == "posterior" else a.shape[:1], None if same else a)
    return module.evaluate(module.Tabulated(np.ones(a.shape[1])), a, what, _threads(n_threads), out)


def _threads(n_threads: Any) -> int:
    check_setting("n_threads", n_threads, Integral, 1, also=[None])
    return _native.thread_count(n_threads)


def _matrix(name: str, values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked cells. Fill them with NaN.")
    values = np.asarray(values)
    if values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a matrix of real numbers with at least one column, but has the "
            f"shape {values.shape} and the dtype {values.dtype}."
        )
    if values.dtype not in DTYPES or not values.flags.aligned:
        return values.astype(np.float64)
    return values if values.dtype.byteorder in "=|" else values.view(values.dtype.type)


def _rows(X: Any, sample_weight: Any, n_threads: Any) -> MemoryRows:
    X = _matrix("X", X)
    weights = as_weights(sample_weight, len(X), all_zero=True) if len(X) else None
    return MemoryRows(X, weights, n_threads=_threads(n_threads), float32=False)


def _components(means: Any, covariances: Any, covariance_type: str, d: int | None) -> Gaussians:
    family, shape = Gaussian(covariance_type), np.shape(means)
    if len(shape) != 2 or not all(shape):
        raise ValueError(f"means must have the shape (components, columns), but has {shape}.")
    means = as_floats("means", means, (shape[0], d or shape[1]))
    return family.components(
        means, as_positive_definite("covariances", covariances, family.structure, *shape)
    )


def _shapes(components: Gaussians) -> list[tuple[int, ...]]:
    return [components.means.shape[:1], components.means.shape, components.covariances.shape]


def _arrays(name: str, stats: Any) -> tuple[np.ndarray, ...]:
    if not (isinstance(stats, Stats) and len(stats.arrays) == 3):
        raise ValueError(f"{name} must be a result of gaussian_e_step.")
    return stats.arrays


def _out(name: str, out: Any, shape: tuple[int, ...], source: np.ndarray | None = None) -> Floats:
    if out is None:
        return np.empty(shape)
    if not (
        isinstance(out, np.ndarray)
        and (out.shape, out.dtype) == (shape, np.float64)
        and out.flags.carray
    ):
        raise ValueError(f"{name} must be a writable, C-contiguous float64 array of shape {shape}.")
    if source is not None and np.may_share_memory(out, source):
        raise ValueError(f"{name} overlaps the input.")
    return out
