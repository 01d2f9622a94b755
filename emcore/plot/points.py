"""Rows as points, with the components' ellipses or regression lines."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from emcore.families.regression import Regression
from emcore.plot import marginals, style
from emcore.plot.columns import MAX_TICKS, Column, Columns, absence_note
from emcore.plot.densities import draw_density
from emcore.plot.subject import POINTS, Sample, Subject
from emcore.table import Table

#: Of `pairs`: the columns by default and at most, and the points in each panel.
USUAL_COLUMNS, MAX_COLUMNS, PANEL_POINTS = 5, 10, 4000


def scatter(model: Any, X: Any, columns: Any = None, *, ax: Any = None, **rows: Any) -> Axes:
    """Two columns, with each row in its component's colour.

    Gaussian, log-normal and t components get the outline that holds 95% of each, and regressions
    their lines.

    Parameters
    ----------
    columns : two names or positions, optional
        By default, those that best tell the components apart; or a predictor and a response.
    **rows
        `sample_weight`, `lengths`, `y`, `trials` or `censored`, as in the model's `fit`.
    """
    subject = Subject(model, X, rows)
    every = Columns(subject)
    chosen = every.plane(2) if columns is None else every.pick(columns)
    if len(chosen) != 2:
        raise ValueError(
            f"scatter needs two columns, but has {len(chosen)}. See density and pairs."
        )
    notes = [absence_note(*chosen), subject.sample().note]
    ax = style.axes_or_new(ax)
    style.annotate(ax, [*notes, draw_scatter(ax, chosen[0], chosen[1])])
    style.legend(ax, subject.handles())
    return ax


def pairs(model: Any, X: Any, columns: Any = None, *, axes: Any = None, **rows: Any) -> np.ndarray:
    """`scatter` of each column against each other, with `density` on the diagonal.

    Parameters
    ----------
    columns : up to 10 names or positions, optional
        By default, the five that best tell the components apart.
    axes : array of Axes of shape (columns, columns), optional
    **rows
        `sample_weight`, `lengths`, `y`, `trials` or `censored`, as in the model's `fit`.
    """
    subject = Subject(model, X, rows)
    every = Columns(subject)
    chosen = every.plane(USUAL_COLUMNS) if columns is None else every.pick(columns)
    if not 0 < (d := len(chosen)) <= MAX_COLUMNS:
        raise ValueError(f"pairs takes from 1 to {MAX_COLUMNS} columns, but has {d}.")
    notes = [every.choice_note(d) * (columns is None), subject.sample(PANEL_POINTS).note]
    notes.append(absence_note(*chosen).replace("not shown", "not in every panel"))
    if ours := axes is None:
        figure = style.new_figure(max(1.9 * d + 1, 6), max(1.9 * d + 1, 6))
        axes = figure.subplots(d, d, squeeze=False)
    elif np.shape(np.atleast_2d(axes)) != (d, d):
        raise ValueError(f"axes should have the shape {(d, d)}, but has {np.shape(axes)}.")
    axes = np.atleast_2d(axes)
    for (i, j), ax in np.ndenumerate(axes):
        if i != j:
            notes.append(draw_scatter(ax, chosen[j], chosen[i], PANEL_POINTS))
        else:
            _draw_diagonal(ax, chosen[i])
        chosen[j].label_axis(ax.xaxis, n_ticks=5)
        chosen[i].label_axis(ax.yaxis, n_ticks=5)
        ax.tick_params(labelbottom=i == d - 1, labelleft=j == 0, labelsize=8)
        ax.xaxis.label.set_visible(i == d - 1)
        ax.yaxis.label.set_visible(j == 0)
    style.annotate(axes[0, -1], dict.fromkeys(notes))
    if ours:
        style.legend(figure, subject.handles(), loc="outside lower center", ncols=max(d, 3))
    return axes


def _draw_diagonal(ax: Axes, column: Column) -> None:
    # On axes of its own, since its height is no value of the column, and the rest may share theirs.
    draw_density(inner := ax.inset_axes((0, 0, 1, 1)), column)
    style.annotate(inner, [])
    inner.set_axis_off()
    ax.set(xlim=column.view, ylim=column.view)
    if len(column.levels or ()) > MAX_TICKS:
        # Its bars are in the order of frequency, which the other panels' axes are not.
        inner.set_visible(False)
        text = f"{len(column.levels or ()):,} categories"
        ax.text(0.5, 0.5, text, ha="center", color=style.MUTED, transform=ax.transAxes)
    else:
        inner.set_xlim(column.view)


def draw_points(
    ax: Axes, subject: Subject, sample: Sample, x: Any, y: Any, area: Any = None
) -> None:
    """One artist for all. Small components lie on top."""
    rows, crowd = sample.rows, np.clip(len(sample.rows) / 400, 1, 30)
    if area is None:
        area = np.full(len(rows), 16 / crowd**0.55)
        if subject.data.weights is not None and not sample.note:
            area *= np.clip(sample.weights / sample.weights.mean(), 0.15, 20)
    order = np.argsort(-subject.totals[subject.labels[rows]], kind="stable")
    if subject.totals[subject.totals > 0].min() > 0.05 * subject.totals.max():
        # Among equals, none may hide another.
        order = style.generator(3).permutation(len(rows))
    order = order[np.isfinite(x[order]) & np.isfinite(y[order])]
    look: dict[str, Any] = {"linewidths": 0, "alpha": 0.8 / crowd**0.12, "rasterized": crowd > 5}
    ax.scatter(x[order], y[order], area[order], subject.colors(rows[order]), gid="rows", **look)


def draw_scatter(ax: Axes, x: Column, y: Column, size: int = POINTS, area: Any = None) -> str:
    """Returns what a reader must be told of the lines."""
    subject, sample = x.subject, x.subject.sample(size)
    draw_points(ax, subject, sample, x.jittered(sample.rows, 1), y.jittered(sample.rows, 2), area)
    ax.set(xlim=x.view, ylim=y.view)
    x.label_axis(ax.xaxis)
    y.label_axis(ax.yaxis)
    outlines = marginals.ellipses(x.margin, y.margin) if x.margin and y.margin else []
    for k, centre, outline in outlines:
        if k in subject.shown:
            _draw_curve(ax, subject, k, outline.T)
            style.number(ax, k, centre)
    if outlines:
        return ""
    for predictor, response, step in (x, y, 1), (y, x, -1):
        if response.margin and not predictor.in_y:
            inputs = response.margin.family.inputs()
            if predictor.label in inputs and isinstance(response.margin.family, Regression):
                _draw_lines(ax, predictor, response, step)
                return "other predictors are at each component's median" * (len(inputs) > 1)
    if x.whole and y.whole and len(subject.shown) <= style.MAX_LEGEND:
        # A centre would lie between the values, and the legend is enough.
        return ""
    points = np.column_stack([x.values[sample.rows], y.values[sample.rows]])
    labels = np.where(np.isfinite(points).all(axis=1), subject.labels[sample.rows], -1)
    for k in np.unique(labels[(labels >= 0) & (labels < subject.K)]):
        own = points[labels == k]
        # Of whole values, many components would have the same median.
        style.number(ax, k, np.where([x.whole, y.whole], own.mean(0), np.median(own, axis=0)))
    return ""


def _draw_lines(ax: Axes, predictor: Column, response: Column, step: int) -> None:
    assert response.margin is not None
    subject, labels = predictor.subject, response.margin.family.inputs()
    rows, (low, high) = subject.sample().rows, response.limits
    some, grid = (
        subject.table.take(rows).select(labels).numbers(),
        np.linspace(*predictor.view, 100),
    )
    complete = np.isfinite(some).all(axis=1)
    for k in range(subject.K * bool(complete.any())):
        own = complete & (subject.labels[rows] == k)
        typical = np.median(some[own if own.any() else complete], axis=0)
        settings = np.tile(typical.astype(float), (len(grid), 1))
        settings[:, labels.index(predictor.label)] = grid
        table = Table(settings)
        table.labels = labels
        for means in marginals.lines(response.margin, k, table):
            _draw_curve(ax, subject, k, (grid, means)[::step])
            for i in np.flatnonzero((means[:-4] >= low) & (means[:-4] <= high))[-1:]:
                style.number(ax, k, (grid[i], means[i])[::step])


def _draw_curve(ax: Axes, subject: Subject, k: int, points: Any) -> None:
    look: dict[str, Any] = {"linewidth": 1.3, "path_effects": style.HALO}
    ax.plot(*points, color=subject.color(k), label=subject.name(k), **look)
