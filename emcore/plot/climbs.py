"""The course of every start of a fit."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from emcore.em.driver import Restart
from emcore.plot import style

#: Each fate's colour, the mark at its end, and its name. Later ones are drawn on top.
FATES = {
    "dropped": ("#b0b0b0", ".", "dropped"),
    "collapsed": ("#882255", "v", "collapsed"),
    "degenerate": ("#d55e00", "x", "degenerate"),
    "lower": ("#999933", "s", "another optimum"),
    "best": ("#332288", "o", "best optimum"),
}
#: Beyond so many iterations, their axis is logarithmic.
LONG = 60


def convergence(model: Any, *, ax: Any = None) -> Axes:
    """The objective of every start and move, at each iteration, by what became of it.

    Heights are measured from the best optimum on the same rows, so that climbs on a sample, which
    are dashed, can be seen beside those on all the data. `model` may be a result of `run_em`.
    """
    if not has_climbs(model):
        raise ValueError(f"This {type(model).__name__} has no record of a fit. Call 'fit' first.")
    ax = style.axes_or_new(ax)
    restarts: list[Restart] = model.restarts_
    sizes = sorted({restart.n_rows for restart in restarts})
    tops = {size: _top([r for r in restarts if r.n_rows == size]) for size in sizes}
    climbs = [(r, np.array(r.history) - tops[r.n_rows]) for r in restarts if r.history]
    for fate, (colour, marker, _) in FATES.items():
        for whole in False, True:
            own = [gaps for r, gaps in climbs if (r.fate, r.n_rows == sizes[-1]) == (fate, whole)]
            if not own:
                continue
            look: dict[str, Any] = {"color": colour, "alpha": 0.8, "zorder": 2}
            lines = [np.column_stack([np.arange(len(gaps)), gaps]) for gaps in own]
            width = 2 if whole and len(sizes) > 1 else 1
            gid, dashes = fate if whole else f"{fate} on a sample", "-" if whole else "--"
            ax.add_collection(LineCollection(lines, lw=width, ls=dashes, gid=gid, **look))
            ax.plot(*np.transpose([line[-1] for line in lines]), marker, markersize=4, **look)
    heights = np.concatenate([gaps[np.isfinite(gaps)] for _, gaps in climbs])
    style.magnify(ax, 0, 1, heights.min(initial=0), heights.max(initial=0), "best")
    _label_iterations(ax, max(len(gaps) for _, gaps in climbs) - 1)
    plain = np.isclose(getattr(model, "history_", [np.nan])[-1], model.log_likelihood_, 1e-12)
    name = "log-likelihood" if plain else "objective"
    ax.set_ylabel(f"{name}, less the best" + " on the same rows" * (len(sizes) > 1))
    style.annotate(ax, [f"best {name} {tops[sizes[-1]]:,.2f}"])
    style.legend(ax, _handles(restarts, sizes), loc="lower right")
    return ax


def has_climbs(model: Any) -> bool:
    return any(restart.history for restart in getattr(model, "restarts_", ()))


def _top(restarts: list[Restart]) -> float:
    ends = [restart for restart in restarts if restart.history]
    best = [restart for restart in ends if restart.fate == "best"]
    return max((restart.log_likelihood for restart in best or ends), default=0.0)


def _label_iterations(ax: Axes, last: int) -> None:
    if last > LONG:
        ax.set_xscale("symlog", linthresh=10, linscale=1)
        ax.set_xticks([t for t in (0, 5, 10, 30, 100, 300, 1000, 10_000, 100_000) if t <= last])
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        ax.set_xlim(-0.4, 1.15 * last)
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.set_xlim(-0.03 * max(last, 1), 1.03 * max(last, 1))
    ax.set_xlabel("iteration")


def _handles(restarts: list[Restart], sizes: list[int]) -> list[Any]:
    counts = Counter(restart.fate for restart in restarts)
    handles = [
        Line2D([], [], color=colour, marker=marker, ms=4, lw=1, label=f"{name} ({counts[fate]})")
        for fate, (colour, marker, name) in reversed(FATES.items())
        if counts[fate]
    ]
    if len(sizes) > 1:
        look: dict[str, Any] = {"color": style.MUTED}
        handles.append(Line2D([], [], lw=2, label=f"on all {sizes[-1]:,} rows", **look))
        handles.append(Line2D([], [], lw=1, ls="--", label="on a sample", **look))
    return handles
