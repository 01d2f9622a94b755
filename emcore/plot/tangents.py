"""The log-likelihood along one parameter, with the lower bounds that EM climbs."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from scipy.optimize import minimize
from scipy.special import softmax, xlogy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from emcore.checks import as_floats, as_laws, check_setting
from emcore.estimators.constraints import read_value
from emcore.families.contract import Values
from emcore.models.hmm.model import ChainParams
from emcore.plot import style
from emcore.plot.subject import Subject
from emcore.report.view import view_of

ROWS, GRID, MAX_STEPS = 5000, 120, 50
#: What a value outside a parameter's domain raises.
INVALID = ValueError, np.linalg.LinAlgError


class Terms(NamedTuple):
    """The logarithms that the complete-data likelihood sums, at one value of the parameter."""

    log_likelihood: float
    #: For each row and component.
    rows: np.ndarray
    #: For each start and move of a chain, as probabilities.
    moves: np.ndarray


def bound(
    model: Any,
    X: Any,
    parameter: Any = None,
    n_steps: int = 3,
    *,
    start: float | None = None,
    ax: Any = None,
    **rows: Any,
) -> Axes:
    """The log-likelihood along one parameter, with EM's lower bound at successive steps.

    The other parameters are held. Each E-step gives a bound that touches the curve, and each
    M-step goes to the top of that bound.

    Parameters
    ----------
    model
        If it is not fitted, a copy is.
    parameter : name, or (name, index, ...), optional
        Such as `("means", 1, 0)` for `means_[1, 0]`. Indices that are left out are 0. The default
        is the family's first. If it is one of several probabilities, the rest keep their ratios.
    n_steps : int, default=3
    start : float, optional
        By default, the starting value of a model that is not fitted, if it has one; or else a
        value at which the fit is clearly worse.
    **rows
        `sample_weight`, `lengths`, `y`, `trials` or `censored`, as in the model's `fit`.
    """
    check_setting("n_steps", n_steps, Integral, 1)
    if n_steps > MAX_STEPS:
        raise ValueError(f"n_steps is {n_steps}, and the limit is {MAX_STEPS}.")
    try:
        view_of(fitted := model)
    except NotFittedError:
        fitted = clone(model).fit(X, **rows)
    line = Line(Subject(fitted, X, rows), parameter)
    if start is None and fitted is not model:
        init = getattr(model, "init", None) or {}
        given = getattr(model, f"{line.key}_init", init.get(line.key))
        start = None if given is None else line.checked(given)[line.index]
    first = line.far_value() if start is None else float(as_floats("start", start, ()))
    if line.terms(first) is None:
        raise ValueError(f"start is {first:g}, which {line.name} cannot be.")
    reach = abs(first - line.fitted) or abs(line.far_value() - line.fitted)
    steps, bounds = [first], []
    for _ in range(n_steps):
        bounds.append(line.bound_at(steps[-1]))
        steps.append(line.top_of(bounds[-1], steps[-1], reach))

    ends = np.array([min(*steps, line.fitted), max(*steps, line.fitted)])
    ends += reach * np.where(ends == first, 0.2, 0.7) * [-1, 1]
    grid = np.unique([*np.linspace(ends[0], ends[1], GRID), *steps])
    heights = np.full((1 + n_steps, len(grid)), np.nan)
    for i, value in enumerate(grid):
        if terms := line.terms(value):
            heights[:, i] = terms.log_likelihood, *(each(terms) for each in bounds)
    ax = style.axes_or_new(ax)
    _draw(ax, grid, heights, grid.searchsorted(steps))
    ax.set_xlabel(line.name, **style.PLAIN)
    style.annotate(ax, [line.note])
    return ax


def _draw(ax: Axes, grid: np.ndarray, heights: np.ndarray, at: np.ndarray) -> None:
    curve, count = heights[0], len(heights) - 1
    handles = ax.plot(grid, curve, color=style.INK, linewidth=3.2, label="log-likelihood")
    for step, own in enumerate(heights[1:]):
        here, there = at[step : step + 2]
        colour = colormaps["plasma"](0.15 + 0.65 * step / max(count - 1, 1))
        lines = ax.plot(grid, own, color=colour, linewidth=1.3, label=f"bound {step + 1}")
        handles += lines * (count <= 6 or step in (0, count - 1))
        ax.plot(grid[here], curve[here], "o", color=colour, zorder=4, gid="touch")
        ax.plot(grid[there], own[there], "^", color=colour, markersize=5, zorder=3)
        ax.plot(grid[[there, there]], [own[there], curve[there]], ":", color=colour)
    low, high = curve[at].min(), np.nanmax(curve)
    span = high - low or high - np.nanmin(curve) or 1.0
    ax.set(ylim=(low - 0.35 * span, high + 0.1 * span), ylabel="log-likelihood")
    style.legend(ax, handles)


class Line:
    """The model, with one number of its parameters set free."""

    def __init__(self, subject: Subject, parameter: Any) -> None:
        self.family, self.K, self.size = subject.family, subject.K, subject.size
        self.values: Values = self.family.named(subject.components)
        if subject.moves is None:
            self.values["weights"] = subject.weights
        else:
            self.values |= {"start_probs": subject.moves[0], "transitions": subject.moves[1:]}
        self.key, self.index = _find(self.values, parameter)
        self.name = f"{self.key}[{', '.join(map(str, self.index))}]"
        self.fitted = float(self.values[self.key][self.index])
        self.sequences, self.data, self.note = subject.sequences, subject.data, ""
        if self.sequences is None:
            rows, weights, self.note = subject.sample(ROWS)
            self.data = self.data.subset(rows, weights)
        elif subject.n_rows > ROWS:
            self.sequences = self.sequences.windows(ROWS, 250, style.generator(0))
            self.data = self.sequences.rows
            self.note = f"stretches with {self.data.n_rows:,} of {subject.n_rows:,} rows"
        self.note = self.note and f"estimated from {self.note}"
        self._setter = self._find_setter()

    def _find_setter(self) -> Callable[[np.ndarray, tuple[int, ...], float], None]:
        """The parameter's own check tells whether other entries must follow this one."""
        step = 1e-3 * (abs(self.fitted) or 1.0)
        for setter in _set_share, _set_entry, _set_mirrored:
            if setter is _set_share and not self._is_law():
                continue
            self._setter = setter
            if self.terms(self.fitted + step) or self.terms(self.fitted - step):
                return setter
        raise ValueError(f"{self.name} cannot vary on its own.")

    def _is_law(self) -> bool:
        """Only probabilities that sum to 1 cannot all be halved."""
        try:
            self.checked(self.values[self.key] / 2)
        except INVALID:
            return True
        return False

    def checked(self, value: Any) -> np.ndarray:
        if self.key in ("start_probs", "transitions"):
            return as_laws(self.key, value, self.values[self.key].shape)
        return read_value(self.family, self.key, value, self.K, self.key)

    def _params(self, value: float) -> tuple[np.ndarray, Any]:
        """The weights or moves, and the components."""
        changed = np.array(self.values[self.key], float)
        with np.errstate(all="ignore"):
            self._setter(changed, self.index, value)
        values = self.values | {self.key: self.checked(changed)}
        if self.sequences is None:
            return values.pop("weights"), self.family.build(values)
        moves = np.vstack([values.pop("start_probs"), values.pop("transitions")])
        return moves, self.family.build(values)

    def terms(self, value: float) -> Terms | None:
        """None if the parameter cannot have this value."""
        with suppress(*INVALID):
            own, components = self._params(value)
            if self.sequences is None:
                total = self.data.accumulate(own, components, moments=False).log_likelihood
                return Terms(total, self.data.evaluate(own, components, "log_joint"), np.ones(0))
            chain, ones = ChainParams(own, components).chain, np.ones(self.K)
            total = self.sequences.accumulate(chain, components, moments=False).log_likelihood
            return Terms(total, self.data.evaluate(ones, components, "log_joint"), own)
        return None

    def bound_at(self, value: float) -> Callable[[Terms], float]:
        """The E-step: F(q, θ) = L(θ₀) + Q(θ) - Q(θ₀), for the posterior q at θ₀ = `value`."""
        here = self.terms(value)
        assert here is not None
        if self.sequences is None:
            q, flows = softmax(here.rows.astype(float), axis=1), np.ones(0)
        else:
            params = ChainParams(*self._params(value))
            q = self.sequences.evaluate(params.chain, params.components, "posterior").values
            flows = self.sequences.accumulate(params.chain, params.components).arrays[-1]
        q = q * self.data.each_weight()[:, None]
        counted = q > 0

        def expected(terms: Terms) -> float:
            return q[counted] @ terms.rows[counted] + xlogy(flows, terms.moves).sum()

        offset = here.log_likelihood - expected(here)
        return lambda terms: offset + expected(terms)

    def top_of(self, bound: Callable[[Terms], float], value: float, reach: float) -> float:
        """The M-step, by search, since no family has one for a single number."""

        def loss(step: np.ndarray) -> float:
            terms = self.terms(value + reach * step[0])
            return min(-bound(terms), 1e300) if terms else 1e300

        options = {"initial_simplex": [[0], [0.25]], "xatol": 1e-6, "fatol": np.inf}
        return value + reach * minimize(loss, [0], method="Nelder-Mead", options=options).x[0]

    def far_value(self) -> float:
        """Where the fit is worse by about 2 for each row of a component, or by most of what this
        parameter can lose."""
        top, found = self.terms(self.fitted), []
        assert top is not None
        enough = 2 * self.data.total_weight / self.size
        for side in -1, 1:
            values, losses, step = [self.fitted], [0.0], 1e-11 * (abs(self.fitted) or 1.0)
            for _ in range(100):
                terms = self.terms(self.fitted + side * step)
                if terms is None or losses[-1] > enough:
                    break
                values.append(self.fitted + side * step)
                losses.append(top.log_likelihood - terms.log_likelihood)
                step *= 1.3 if losses[-1] > 1e-3 * enough else 4
            loss = min(enough, 0.7 * max(losses))
            found.append((loss, values[int(np.argmax(np.array(losses) >= loss))]))
        value = max(found)[1]
        if value == self.fitted:
            raise ValueError(f"The likelihood does not depend on {self.name}.")
        return value


def _find(values: Values, parameter: Any) -> tuple[str, tuple[int, ...]]:
    if parameter is None:
        parameter = next(name for name in values if not name.endswith("mix_weights"))
    name, *index = parameter if isinstance(parameter, tuple | list) and parameter else [parameter]
    if not isinstance(name, str) or name not in values:
        raise ValueError(f"parameter names {name!r}, but the parameters are {list(values)}.")
    shape = values[name].shape
    inside = (
        isinstance(i, Integral) and 0 <= int(i) < n for i, n in zip(index, shape, strict=False)
    )
    if len(index) > len(shape) or not all(inside):
        raise ValueError(f"parameter has the index {index}, but {name} has the shape {shape}.")
    return name, (*map(int, index), *[0] * (len(shape) - len(index)))


def _set_entry(array: np.ndarray, index: tuple[int, ...], value: float) -> None:
    array[index] = value


def _set_share(array: np.ndarray, index: tuple[int, ...], value: float) -> None:
    array[index] = 0
    law = array[index[:-1]]
    law[:] = law if law.any() else np.arange(len(law)) != index[-1]
    law *= (1 - value) / law.sum()
    array[index] = value


def _set_mirrored(array: np.ndarray, index: tuple[int, ...], value: float) -> None:
    array[index] = array[(*index[:-2], *index[:-3:-1])] = value
