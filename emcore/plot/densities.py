"""One column's distribution, with the fitted components and their total."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter1d
from scipy.stats import gmean

from emcore.checks import as_floats, check_setting
from emcore.families.noise import WithNoise
from emcore.plot import marginals, style
from emcore.plot.columns import MAX_TICKS, Column, Columns, absence_note
from emcore.plot.subject import Subject

MAX_BINS, GRID, KDE_BINS = 150, 400, 4096
#: Up to so many whole values, each has a bar of its own.
MAX_BARS = 60


class Seen(NamedTuple):
    """The exact values of a column."""

    values: np.ndarray
    weights: np.ndarray | None
    #: The weight of these, and of the censored ones.
    total: float


def density(
    model: Any,
    X: Any,
    column: Any = None,
    *,
    kind: str = "histogram",
    limits: Any = None,
    ax: Any = None,
    **rows: Any,
) -> Axes:
    """One column of the data, with each fitted component and their total.

    Parameters
    ----------
    column : name or position, optional
        By default, the one that best tells the components apart.
    kind : {"histogram", "kde"}
        Counts and categories always have bars.
    limits : (low, high), optional
        The range of values to divide into bins. By default it holds all but far outliers.
    **rows
        `sample_weight`, `lengths`, `y`, `trials` or `censored`, as in the model's `fit`.
    """
    check_setting("kind", kind, also=("histogram", "kde"))
    subject = Subject(model, X, rows)
    columns = Columns(subject)
    chosen = columns.telling(1)[0] if column is None else columns.find(column)
    if chosen.margin is None:
        raise ValueError(f"The model has no distribution for {column!r}: it does not model it.")
    if not chosen.has_density:
        raise ValueError(f"{chosen.margin.family!r} has no marginal distributions to draw.")
    if np.isnan(chosen.values).all():
        raise ValueError(f"X has only missing values in {chosen.name!r}.")
    if limits is not None:
        low, high = as_floats("limits", limits, (2,))
        if low >= high or chosen.levels is not None:
            raise ValueError(f"limits must be (low, high) of a numeric column, not {limits!r}.")
        chosen.limits = (np.floor(low), np.ceil(high)) if chosen.whole else (low, high)
    ax = style.axes_or_new(ax)
    draw_density(ax, chosen, kind)
    style.legend(ax, [*subject.handles(), *density_handles()])
    return ax


def density_handles() -> list[Any]:
    return [
        Line2D([], [], color=style.INK, ls="--", label="total"),
        Patch(color=style.DATA, label="data"),
    ]


def draw_density(ax: Axes, column: Column, kind: str = "histogram") -> None:
    values, weights, notes = column.values, column.subject.data.weights, [absence_note(column)]
    kept = ~np.isnan(values)
    total = np.count_nonzero(kept) if weights is None else weights[kept].sum()
    if column.censored is not None:
        count = np.count_nonzero(kept & column.censored)
        notes.append(f"the data falls short by {style.rows_text(count)} with censored values")
        kept &= ~column.censored
    if not kept.all():
        values, weights = values[kept], None if weights is None else weights[kept]
    seen = Seen(values, weights, float(total) or 1.0)
    low, high = column.limits
    binary = column.whole and (low, high) == (0, 1) and column.has_density
    if column.levels is not None or binary:
        notes.append(_draw_categories(ax, column, seen))
    elif column.whole and high - low < MAX_BARS:
        _draw_counts(ax, column, seen)
    else:
        _draw_curves(ax, column, seen, "histogram" if column.whole else kind)
    ax.set_ylabel("probability" if column.whole else "density")
    style.annotate(ax, notes)


def _fitted(column: Column, grid: np.ndarray) -> np.ndarray:
    """Each component's density times its weight, with any noise last."""
    subject, (rows, weights, _) = column.subject, column.subject.sample()
    assert column.margin is not None
    weights = np.tile(weights, (subject.K, 1))
    if not set(column.margin.family.inputs()) <= set(subject.family.inputs()):
        # Another part of a Product models the predictors or trials, so each component has its own.
        weights *= (subject.labels[rows] == np.arange(subject.K)[:, None]) + 1e-12
    each = marginals.densities(column.margin, grid, subject.K, subject.table.take(rows), weights)
    if isinstance(family := subject.family, WithNoise) and family.box is not None:
        box, j = family.box, (family.columns or []).index(column.label)
        each = np.vstack([each, ((grid >= box.low[j]) & (grid <= box.high[j])) / box.widths[j]])
    return each * subject.shares[:, None]


def _heights(seen: Seen, low: float, width: float, count: int) -> np.ndarray:
    counts = np.histogram(seen.values, count, (low, low + count * width), weights=seen.weights)[0]
    return counts / (seen.total * width)


def _draw_categories(ax: Axes, column: Column, seen: Seen) -> str:
    subject, size = column.subject, len(column.levels or (0, 1))
    heights = _heights(seen, -0.5, 1, size)
    order = np.arange(size) if size <= MAX_TICKS else np.argsort(-heights)[:MAX_TICKS]
    at, each = np.arange(len(order)), _fitted(column, order)
    tops = each.cumsum(axis=0)
    ax.bar(at, heights[order], 0.85, color=style.DATA, gid="data")
    for k in subject.shown:
        ax.bar(at, each[k], 0.4, tops[k] - each[k], color=subject.color(k), label=subject.name(k))
    ax.hlines(tops[-1], at - 0.3, at + 0.3, color=style.INK, ls="--", gid="total")
    ax.set_ylim(0, 1.3 * max(tops.max(), heights.max()))
    column.label_axis(ax.xaxis, order)
    return f"the {len(order)} most frequent of {size:,} categories" * (size > len(order))


def _draw_counts(ax: Axes, column: Column, seen: Seen) -> None:
    low, high = column.limits
    grid = np.arange(low, high + 1)
    heights = _heights(seen, low - 0.5, 1, len(grid))
    ax.bar(grid, heights, 0.85, color=style.DATA, gid="data")
    _draw_fit(ax, column, grid, heights.max(), marker="o", markersize=3, lw=1.3)


def _draw_curves(ax: Axes, column: Column, seen: Seen, kind: str) -> None:
    subject, (low, high) = column.subject, column.limits
    rows = subject.sample().rows
    rows = rows[(column.values[rows] >= low) & (column.values[rows] <= high)]
    some, labels = column.values[rows], subject.labels[rows]
    groups = [own for k in range(subject.K) if len(own := some[labels == k]) > 1]
    # The data's overall spread would blur its clusters, so their own sets the resolution.
    spreads = np.array([np.ptp(np.quantile(own, [0.25, 0.75])) / 1.35 for own in groups])
    sizes = np.array(list(map(len, groups)))[spreads > 0]
    spread = gmean(spreads[spreads > 0], weights=sizes) if len(sizes) else (high - low) / 4
    step = _rounding(some) or float(column.whole)
    n = max(seen.total if _are_counts(seen.weights) else len(seen.values), 1)
    if kind == "kde":
        bandwidth = max(0.9 * spread * (n / max(len(groups), 1)) ** -0.2, 0.6 * step)
        x, heights = _smoothed(seen, column, max(bandwidth, (high - low) / 1000))
        ax.fill_between(x, heights, facecolor=style.DATA, edgecolor=style.MUTED, lw=0.6, gid="data")
    else:
        width = np.clip(3 * spread / np.cbrt(n), (high - low) / MAX_BINS, (high - low) / 8)
        # Of rounded values, each bin must hold equally many possible ones.
        width = step * max(1, round(width / step)) if step else width * (1 + 1e-9)
        start, count = low - step / 2, int((high - low + step / 2) / width) + 1
        heights = _heights(seen, start, width, count)
        edges = start + width * np.arange(count + 1)
        ax.stairs(heights, edges, fill=True, color=style.DATA, gid="data")
    # A narrow component needs points of its own.
    fine = [np.linspace(own.min(), own.max(), 60) for own in groups]
    grid = np.concatenate([np.linspace(*column.view, GRID), *fine])
    grid = np.unique(np.maximum(grid.round(), 0) if column.whole else grid)
    _draw_fit(ax, column, grid, heights.max())


def _are_counts(weights: np.ndarray | None) -> bool:
    return weights is not None and not (weights[:10_000] % 1).any()


def _rounding(values: np.ndarray) -> float:
    """The step to which they are rounded, or 0."""
    gaps = np.diff(np.unique(values))
    if not 0 < len(gaps) < 0.9 * len(values):
        return 0.0
    steps = gaps / gaps.min()
    return float(gaps.sum() / steps.round().sum()) * (np.abs(steps - steps.round()).max() < 0.05)


def _smoothed(seen: Seen, column: Column, bandwidth: float) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian kernel density of all rows, from fine bins. It is reflected at the least value
    that the family allows."""
    assert column.margin is not None
    low = max(column.view[0] - 4 * bandwidth, column.margin.family.support.low)
    width = (column.view[1] + 4 * bandwidth - low) / KDE_BINS
    heights = gaussian_filter1d(_heights(seen, low, width, KDE_BINS), bandwidth / width)
    return low + width * (np.arange(KDE_BINS) + 0.5), heights


def _draw_fit(
    ax: Axes, column: Column, grid: np.ndarray, top: float, lw: float = 2, **look: Any
) -> None:
    subject = column.subject
    ax.set_xlim(column.view)
    column.label_axis(ax.xaxis)
    if not column.has_density:
        return
    each = _fitted(column, grid)
    total = each.sum(axis=0)
    # A spike, or a pole at 0, must not flatten the rest.
    top = 1.12 * max(top, min(total.max(), 2 * top)) or 1.0
    ax.set_ylim(0, top)
    taken: list[np.ndarray] = []
    room = np.array([0.05 * np.ptp(column.view), 0.05 * top])
    for k in subject.shown:
        ax.plot(grid, each[k], color=subject.color(k), label=subject.name(k), lw=lw, **look)
        if k < subject.K and (peak := each[k].max()) > 0:
            place = np.array([grid[each[k].argmax()], min(peak, 0.92 * top)])
            if peak < 0.02 * top:
                ax.plot(place[0], 0, "^", color=subject.color(k), clip_on=False, zorder=3)
            if all((np.abs(place - other) > room).any() for other in taken):
                style.number(ax, k, tuple(place), xytext=(0, 7), textcoords="offset points")
                taken.append(place)
    ax.plot(grid, total, "--", color=style.INK, gid="total", lw=1.1, **look)
