"""The states of a hidden Markov model along its series."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from emcore.plot import style
from emcore.plot.columns import MAX_TICKS, Column, Columns, absence_note
from emcore.plot.points import draw_points
from emcore.plot.subject import POINTS, Subject, draw_sample

#: Strokes along a lane: fewer than the pixels, so that none is lost.
STROKES = 500
#: Up to so many rows are joined by a line, and so many borders between sequences are drawn.
MAX_JOINED, MAX_BORDERS = 2000, 60


def states(
    model: Any,
    X: Any,
    lengths: Any = None,
    *,
    column: Any = None,
    window: tuple[int, int] | None = None,
    ax: Any = None,
    **rows: Any,
) -> Axes:
    """One column along the series, above a lane for each state of the likeliest path.

    Parameters
    ----------
    X, lengths
        As in the model's `fit`. Several sequences are drawn one after another.
    column : name or position, optional
        By default, the one that best tells the states apart.
    window : (start, stop), optional
        The rows to show. The path is still that of all rows.
    **rows
        `sample_weight`, `y`, `trials`, `censored` or `labels`, as in the model's `fit`.
    """
    subject = Subject(model, X, rows | {"lengths": lengths})
    if subject.sequences is None:
        raise TypeError(f"states needs a hidden Markov model, not a {type(model).__name__}.")
    every, n = Columns(subject), subject.n_rows
    chosen = every.telling(1)[0] if column is None else every.find(column)
    ends = np.asarray((0, n) if window is None else window)
    if ends.shape != (2,) or ends.dtype.kind not in "iu" or not 0 <= ends[0] < min(ends[1], n):
        raise ValueError(f"window must be (start, stop) within the {n:,} rows, but is {window!r}.")
    subject.labels  # noqa: B018  Bad rows are refused before there is a figure.
    ax = style.axes_or_new(ax, 9, 3.8)
    draw_states(ax, chosen, int(ends[0]), min(int(ends[1]), n))
    return ax


def draw_states(ax: Axes, column: Column, start: int, stop: int) -> None:
    subject, n = column.subject, stop - start
    assert subject.sequences is not None
    borders = subject.sequences.bounds[1:-1]
    borders = borders[(borders > start) & (borders < stop)]
    size = -(-n // STROKES)
    notes = [absence_note(column) if n == subject.n_rows else ""]
    column.label_axis(ax.yaxis, n_ticks=10)
    if column.levels is not None and size > 1 and len(column.levels) <= MAX_TICKS:
        # Points on a few levels would be solid lines.
        shares = _pooled(column.values[start:stop], len(column.levels), size)
        look: dict[str, Any] = {"cmap": "Greys", "vmin": 0, "vmax": 1.15 * shares.max() or 1}
        _draw_strips(ax, shares, start, size, (-0.5, len(shares) - 0.5), gid="symbols", **look)
    else:
        notes.append(_draw_values(ax, column, start, stop, borders))
    if size > 1:
        notes.append(f"each stroke pools {size:,} rows, and is darker for a larger share")
    bottom = _draw_lanes(ax, column, start, stop, size)
    if len(borders) <= MAX_BORDERS:
        ax.vlines(borders - 0.5, bottom, column.view[1], style.INK, ":", lw=0.8, gid="borders")
    ax.set(xlim=(start - 0.5, stop - 0.5), ylim=(bottom, column.view[1]))
    ax.set_xlabel(f"row, through {len(borders) + 1:,} sequences" if len(borders) else "row")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    style.annotate(ax, notes)


def _draw_values(ax: Axes, column: Column, start: int, stop: int, borders: np.ndarray) -> str:
    subject, (low, high) = column.subject, column.view
    sample = draw_sample(subject.labels[start:stop], None, POINTS, subject.noun)
    rows = sample.rows + start
    # What lies below the range would be drawn over the lanes.
    values = column.values[rows]
    values = np.where((values >= low) & (values <= high), values, np.nan)
    if stop - start <= MAX_JOINED and column.levels is None:
        line = (np.insert(a.astype(float), borders - start, np.nan) for a in (rows, values))
        ax.plot(*line, color=style.DATA, linewidth=0.7, zorder=0.5)
    area = np.full(len(rows), np.clip(400 / len(rows) ** 0.6, 2, 20))
    draw_points(ax, subject, sample._replace(rows=rows), rows, values, area)
    return sample.note and f"the points are {sample.note}"


def _draw_lanes(ax: Axes, column: Column, start: int, stop: int, size: int) -> float:
    """Below the values. Returns where they end."""
    subject, (low, high) = column.subject, column.view
    K = subject.K
    height = (high - low) * min(0.09, 1.2 / K)
    top = low - 0.03 * (high - low)
    shares = _pooled(subject.labels[start:stop], K, size)
    image = np.repeat(to_rgba_array([*map(subject.color, range(K))])[:, None], shares.shape[1], 1)
    # A single visit still shows.
    image[:, :, 3] = np.where(shares > 0, 0.2 + 0.8 * shares, 0)
    _draw_strips(ax, image, start, size, (top, top - K * height), gid="lanes")
    ax.axhline(top, color=style.MUTED, linewidth=0.6)
    if column.levels is None:
        ticks = np.array(MaxNLocator(5, integer=column.whole).tick_values(low, high))
        ax.set_yticks(ticks[(ticks >= low) & (ticks <= high)])
    named = np.arange(0, K, -(-K // 12))
    ax.yaxis.remove_overlapping_locs = False
    ax.set_yticks(top - (named + 0.5) * height, map(subject.name, named), minor=True, fontsize=8)
    return top - K * height


def _pooled(codes: np.ndarray, count: int, size: int) -> np.ndarray:
    """The share of each code in each run of `size` rows, (count, runs)."""
    runs = np.split(codes, range(size, len(codes), size))
    each = [np.bincount(run[run >= 0].astype(np.intp), None, count) / len(run) for run in runs]
    return np.transpose(each)


def _draw_strips(
    ax: Axes, image: np.ndarray, start: int, size: int, ends: tuple[float, float], **look: Any
) -> None:
    extent = (start - 0.5, start - 0.5 + size * image.shape[1], *ends)
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="nearest", **look)
