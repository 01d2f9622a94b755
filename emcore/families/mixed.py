"""Components that are mixtures themselves, such as the states of a hidden Markov model."""

from collections.abc import Mapping
from copy import copy
from itertools import accumulate, pairwise
from numbers import Integral
from operator import is_
from types import ModuleType
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from emcore.checks import as_shaped, check_setting
from emcore.families.base import Family
from emcore.families.compiled import hyperparameter, ratio, safe_log
from emcore.families.contract import EMPTY, Components, Held, Scales, Sums
from emcore.families.domains import SIMPLEX
from emcore.families.splitting import split_states
from emcore.families.states import MIRRORED, WEIGHTS, States

#: A component with fewer rows than this is unused, and does not count against its state.
REAL_ROWS = 0.5


class Mixed(States):
    """Each of the K components, or states, is a mixture of `n_mix` components of `family`.

    Parameters: `mix_weights` (K, n_mix), and those of `family` with the shape (K, n_mix, ...).
    One that `family` shares is shared within each state: tied covariances are (K, d, d).
    """

    #: The arguments of `constrain`, to be applied again when the inner family changes.
    terms: tuple[Mapping[str, Held], Mapping[str, Any], int] | None = None

    def __init__(self, family: Family, n_mix: int) -> None:
        if not isinstance(family, Family):
            raise ValueError(
                f"Mixed needs an instance, such as emcore.families.Gaussian(), but got {family!r}."
            )
        if isinstance(family, Mixed):
            raise ValueError("Mixed cannot hold another Mixed. Multiply their n_mix instead.")
        check_setting("n_mix", n_mix, Integral, 1)
        self.family, self.n_mix = family, n_mix
        vars(self).update({name: getattr(family, name) for name in MIRRORED})

    def _around(self, family: Family) -> Self:
        changed = super()._around(family)
        return changed if self.terms is None else changed.constrain(*self.terms)

    def adapt(self, scales: Scales, n_components: int) -> Self:
        return self._around(self.family.adapt(scales, n_components * self.n_mix))

    def infer(self, values: Mapping[str, Any]) -> Self:
        first = {n: np.asarray(v)[0] if np.ndim(v) > 1 else v for n, v in values.items()}
        return self._around(self.family.infer({n: v for n, v in first.items() if n != WEIGHTS}))

    def constrain(self, held: Mapping[str, Held], prior: Mapping[str, Any], K: int) -> Self:
        free = self.using(held={}, prior={}, constrained=(), terms=None)
        if not (held or prior):
            return free
        families = []
        for states, family in free._blocks(K):
            own_held = {
                name: Held(mask[states].repeat(self.n_mix), self._inner(name, values, states))
                for name, (mask, values) in held.items()
                if name != WEIGHTS and mask[states].any()
            }
            own_prior = {n: self._hyper(n, v, states, K) for n, v in prior.items() if n != WEIGHTS}
            size = (states.stop - states.start) * self.n_mix
            families.append(family.constrain(own_held, own_prior, size))
        pseudo = {n: self.check_prior(n, prior[n], K) for n in prior if n == WEIGHTS}
        return free.using(
            held=held, prior=pseudo, constrained=tuple(families), terms=(held, prior, K)
        )

    def _hyper(self, name: str, value: Any, states: slice, K: int) -> Any:
        """A block's prior. What has the parameter's own shape is given for each component."""
        try:
            if np.shape(value) == self.shapes(K)[name] and not isinstance(value, tuple):
                return self._inner(name, np.asarray(value), states)
        except ValueError:
            pass  # A pair whose members differ in shape.
        if isinstance(value, tuple | list) and len(value) == 2:
            return [self._hyper(name, member, states, K) for member in value]
        return value

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        return hyperparameter(f"prior[{name!r}]", value, (K, self.n_mix), 1) - 1

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {WEIGHTS: 2.0} | self.family.weak_prior(scales, K * self.n_mix)

    def log_prior(self, params: Components) -> float:
        total = sum(family.log_prior(own) for _, family, own in self._each(params))
        if self.prior:
            total += float((self.prior[WEIGHTS] * safe_log(params[WEIGHTS])).sum())
        return total

    def check(self, name: str, value: Any, K: int, title: str) -> np.ndarray:
        if name == WEIGHTS:
            return SIMPLEX.check(title, as_shaped(title, value, (K, self.n_mix)))
        # The inner family knows what one number stands for.
        each = [value] * K if np.isscalar(value) else as_shaped(title, value, self.shapes(K)[name])
        return np.array(
            [
                self.family.check(name, own, self.n_mix, f"{title}[{k}]")
                for k, own in enumerate(each)
            ]
        )

    @property
    def n_tied(self) -> int:
        return self.family.n_tied

    def n_free(self, name: str) -> int:
        if name == WEIGHTS:
            return self.n_mix - 1
        return self.family.n_free(name) * (1 if self.family.is_shared(name) else self.n_mix)

    def kernel(
        self, module: ModuleType, weights: np.ndarray, params: Components, X: Any, gaps: bool
    ) -> Any:
        kernels = [
            family.kernel(module, params[WEIGHTS][states].ravel(), own, X, gaps)
            for states, family, own in self._each(params)
        ]
        return None if None in kernels else module.Pooled(weights, kernels, _stacked)

    def log_density(self, X: np.ndarray, params: Components) -> np.ndarray:
        return self._pooled(X, params)[0]

    def statistics(self, X: np.ndarray, resp: np.ndarray, params: Components) -> Sums:
        """The counts (K, n_mix), and then the inner family's, with a first axis of blocks."""
        joint = resp[:, :, None] * self._pooled(X, params)[1]
        each = [f.statistics(X, _columns(joint, at), own) for at, f, own in self._each(params)]
        return (joint.sum(axis=0), *_stacked(each))

    def start(self, X: np.ndarray, resp: np.ndarray) -> Components:
        # SciPy notes on a sparse matrix what it learns of it, and X must stay as it is.
        parts = split_states(self.family.features(copy(X) if issparse(X) else X), resp, self.n_mix)
        inner = [family.begin(X, _columns(parts, at)) for at, family in self._blocks(resp.shape[1])]
        return self._joined(self._weights(parts.sum(axis=0), 1 / self.n_mix), inner)

    def _weights(self, counts: np.ndarray, otherwise: Any) -> np.ndarray:
        counts = counts + self.prior.get(WEIGHTS, 0)
        return ratio(counts, counts.sum(axis=1, keepdims=True), otherwise)

    def maximize(self, counts: np.ndarray, stats: Sums, params: Components) -> Components:
        inner = []
        for i, (states, family, own) in enumerate(self._each(params)):
            within, sums = _of_block(stats, i, states)
            # A shared parameter would be 0 / 0 in an empty state.
            inner.append(family.update(within, sums, own) if within.max() > EMPTY else own)
        return self._joined(self._weights(stats[0], params[WEIGHTS]), inner)

    begin, update = start, maximize

    @property
    def has_vector(self) -> bool:
        return self.family.has_vector

    def flatten(self, params: Components) -> list[np.ndarray]:
        inner = (array for _, family, own in self._each(params) for array in family.flatten(own))
        return [SIMPLEX.free(params[WEIGHTS]), *inner]

    def _places(self, params: Components) -> list[slice]:
        sizes = [sum(a.size for a in f.flatten(own)) for _, f, own in self._each(params)]
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=params[WEIGHTS].size))]

    def unflatten(self, vector: np.ndarray, near: Components) -> Components | None:
        with np.errstate(all="ignore"):
            weights = SIMPLEX.bound(vector[: near[WEIGHTS].size].reshape(-1, self.n_mix))
        places = zip(self._places(near), self._each(near), strict=True)
        inner = [family.unflatten(vector[at], own) for at, (_, family, own) in places]
        valid = np.isfinite(weights).all() and all(own is not None for own in inner)
        return self._joined(weights, inner) if valid else None

    def gradient(
        self, counts: np.ndarray, stats: Sums, params: Any, em_step: np.ndarray, out: np.ndarray
    ) -> None:
        weights, each = params[WEIGHTS], stats[0] + self.prior.get(WEIGHTS, 0)
        slopes = 2 * ratio(each - each.sum(axis=1, keepdims=True) * weights, np.sqrt(weights))
        if WEIGHTS in self.held:
            slopes[self.held[WEIGHTS].mask] = 0
        out[: weights.size] = slopes.ravel()
        places = zip(self._places(params), self._each(params), strict=True)
        for i, (at, (states, family, own)) in enumerate(places):
            family.gradient(*_of_block(stats, i, states), own, em_step[at], out[at])

    def change(self, before: Components, after: Components) -> float:
        pairs = zip(self._each(before), after.inner, strict=True)
        inner = max(family.change(old, new) for (_, family, old), new in pairs)
        return max(np.abs(after[WEIGHTS] - before[WEIGHTS]).max(), inner)

    def loosened(self, params: Components, rows: np.ndarray) -> Components:
        old = params[WEIGHTS]
        within = rows[:, None] * old + 1e-9
        inner = [f.loosened(own, within[at].ravel()) for at, f, own in self._each(params)]
        # A weight of 0 turns away every row that would raise it.
        lifted = np.where(old < 1e-9, np.minimum(0.05 / self.n_mix, 1 / (rows[:, None] + 1)), old)
        lifted = self.hold(WEIGHTS, lifted / lifted.sum(axis=1, keepdims=True))
        if (lifted[old < 1e-9] < 1e-9).all() and all(map(is_, inner, params.inner)):
            return params
        return self._joined(lifted, inner)

    def features(self, X: Any) -> Any:
        return self.family.features(X)

    @property
    def least_rows(self) -> int:
        """Components that cannot collapse need no rows of their own."""
        least = self.family.least_rows
        return least if least == 1 else least * self.n_mix

    def informative(self, X: Any) -> np.ndarray | None:
        return self.family.informative(X)

    def degenerate(self, params: Components, rows: np.ndarray) -> np.ndarray:
        within = rows[:, None] * params[WEIGHTS]
        marks = [f.degenerate(own, within[at].ravel()) for at, f, own in self._each(params)]
        real = within >= REAL_ROWS
        return (np.reshape(marks, real.shape) & real).any(axis=1) | ~real.any(axis=1)


def _stacked(each: list[Sums]) -> Sums:
    """One array for each statistic, however many blocks there are, as a Product expects."""
    return tuple(np.array(arrays) for arrays in zip(*each, strict=True))


def _of_block(stats: Sums, i: int, states: slice) -> tuple[np.ndarray, Sums]:
    return stats[0][states].ravel(), tuple(array[i] for array in stats[1:])


def _columns(joint: np.ndarray, states: slice) -> np.ndarray:
    return np.ascontiguousarray(joint[:, states]).reshape(len(joint), -1)
