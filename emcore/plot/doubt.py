"""How sure the model is of each row's component."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from emcore.checks import check_setting
from emcore.plot import style
from emcore.plot.columns import Column, Columns, absence_note
from emcore.plot.points import draw_points, draw_scatter
from emcore.plot.subject import Subject

BINS = 400
LABEL = "uncertainty (chance of a wrong label)"


def uncertainty(
    model: Any, X: Any, columns: Any = None, *, kind: str = "map", ax: Any = None, **rows: Any
) -> Axes:
    """The probability that a row does not belong to the component that `predict` gives it.

    Parameters
    ----------
    columns : one or two names or positions, optional
        For a map. By default, as in `scatter`.
    kind : {"map", "shares"}
        "map" shows where the uncertain rows lie: as larger points in two columns, or as heights
        along one. "shares" shows what share of each component's rows is how uncertain.
    **rows
        `sample_weight`, `lengths`, `y`, `trials` or `censored`, as in the model's `fit`.
    """
    check_setting("kind", kind, also=("map", "shares"))
    subject = Subject(model, X, rows)
    handles = subject.handles()
    if kind == "shares":
        draw_shares(ax := style.axes_or_new(ax), subject)
    else:
        every = Columns(subject)
        chosen = every.plane(2) if columns is None else every.pick(columns)
        if len(chosen) not in (1, 2):
            raise ValueError(f"uncertainty needs one column or two, but has {len(chosen)}.")
        notes = [absence_note(*chosen), subject.sample().note]
        handles += _draw_map(ax := style.axes_or_new(ax), chosen, notes)
    style.legend(ax, handles)
    return ax


def _draw_map(ax: Axes, columns: list[Column], notes: list[str]) -> list[Any]:
    """Returns the legend's entries for the sizes."""
    x, subject = columns[0], columns[0].subject
    sample = subject.sample()
    doubt = subject.doubt(sample.rows)
    if len(columns) == 1:
        draw_points(ax, subject, sample, x.jittered(sample.rows, 1), doubt)
        top = max(0.5, doubt.max())
        ax.set(xlim=x.view, ylim=(-0.03 * top, 1.05 * top), ylabel=LABEL)
        x.label_axis(ax.xaxis)
        style.annotate(ax, notes)
        return []
    least, growth = (4, 240) if len(doubt) < 2000 else (0.7, 50)
    style.annotate(ax, [*notes, draw_scatter(ax, x, columns[1], area=least + growth * doubt)])
    look: dict[str, Any] = {"marker": "o", "linestyle": "", "color": style.MUTED, "mew": 0}
    return [
        Line2D([], [], ms=np.sqrt(least + growth * u), label=f"uncertainty {u}", **look)
        for u in (0.1, 0.5)
    ]


def draw_shares(ax: Axes, subject: Subject) -> None:
    """Of all the rows."""
    cells = np.minimum(subject.doubt() * BINS, BINS - 1).astype(np.intp)
    cells += subject.labels * BINS
    counts = np.bincount(cells, subject.data.weights, subject.size * BINS).reshape(-1, BINS)
    above = np.pad(counts[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
    edges, least = np.arange(BINS + 1) / BINS, 0.01
    for k in np.flatnonzero(above[:, 0]).tolist():
        shares = above[k] / above[k, 0]
        ax.plot(edges, shares, color=subject.color(k), label=subject.name(k), linewidth=1.4)
        least = min(least, shares[shares > 0].min())
    top = max(0.5, edges[np.flatnonzero(above.any(axis=0))[-1] + 1])
    ax.set_yscale("log", nonpositive="clip")
    ax.set(xlim=(-0.02 * top, 1.04 * top), ylim=(max(0.5 * least, 1e-5), 1.3), xlabel=LABEL)
    ax.set_ylabel("share of rows at least so uncertain")
    ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    ax.minorticks_off()
    sure = 1 - above[:, BINS // 20].sum() / above[:, 0].sum()
    style.annotate(ax, [f"{np.floor(1000 * sure) / 10:g}% of rows are below 0.05"])
