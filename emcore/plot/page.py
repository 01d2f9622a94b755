"""One figure that suits any model."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emcore.plot import criteria, style
from emcore.plot.climbs import convergence, has_climbs
from emcore.plot.columns import Column, Columns, absence_note
from emcore.plot.densities import density_handles, draw_density
from emcore.plot.doubt import draw_shares
from emcore.plot.points import draw_scatter
from emcore.plot.series import MAX_JOINED, STROKES, draw_states
from emcore.plot.subject import Subject

#: Of a panel, in inches.
WIDTH, HEIGHT = 4.6, 3.6
#: The posterior of a chain is held whole, so beyond so many cells its panel is left out.
MAX_POSTERIOR = 10**8

Panel = Callable[[Axes], object]


class Page(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only after pyplot has drawn one."""
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def overview(
    model: Any,
    X: Any,
    lengths: Any = None,
    selection: Any = None,
    sample_weight: Any = None,
    **rows: Any,
) -> Figure:
    """The pictures that suit the model, on a Figure that needs no display. Use its `savefig`.

    Parameters
    ----------
    lengths, sample_weight, **rows
        As in the model's `fit`.
    selection : optional
        The result of `emcore.select`, which gets a panel.
    """
    subject = Subject(model, X, rows | {"lengths": lengths, "sample_weight": sample_weight})
    every, n, chain = Columns(subject), subject.n_rows, subject.sequences is not None
    wide: list[Panel] = []
    if chain:
        windows = [(0, n)]
        if n > MAX_JOINED:
            # A close view too, of the first change of state.
            change = int((subject.labels != subject.labels[0]).argmax())
            start = min(max(change - STROKES // 4, 0), n - STROKES)
            windows.append((start, start + STROKES))
        column = every.telling(1)[0]
        wide = [partial(draw_states, column=column, start=a, stop=b) for a, b in windows]
    panels: list[Panel] = []
    plane = every.plane(2)
    if len(plane) == 2 and any(column.levels is None for column in plane):
        panels.append(partial(_draw_plane, columns=plane))
    checks: list[Panel] = []
    if subject.size > 1 and not (chain and n * subject.size > MAX_POSTERIOR):
        checks.append(partial(draw_shares, subject=subject))
    if has_climbs(model):
        checks.append(lambda ax: convergence(model, ax=ax))
    if selection is not None:
        checks.append(lambda ax: criteria.selection(selection, ax=ax))
    columns = every.telling(6 - len(panels) - len(checks))
    panels += [partial(draw_density, column=column) for column in columns] + checks

    across = 2 if len(panels) == 4 else max(min(3, len(panels)), 2 * chain)
    down = len(wide) + -(-len(panels) // across)
    figure = Page((WIDTH * across + 1, HEIGHT * down + 0.8), layout="constrained")
    grid = figure.add_gridspec(down, across)
    for i, draw in enumerate(wide):
        draw(figure.add_subplot(grid[i, :]))
    for i, draw in enumerate(panels):
        row, place = divmod(i, across)
        last = across if i == len(panels) - 1 else place + 1
        draw(figure.add_subplot(grid[len(wide) + row, place:last]))
    count = len(subject.shown) - subject.family.n_noise
    facts = [f"{count} {subject.noun}{'s' * (count != 1)}", style.rows_text(n)]
    facts.append("weighted" * (sample_weight is not None))
    facts.append(every.choice_note(len({c for c in (*columns, *plane) if c.margin})))
    figure.suptitle(f"{type(model).__name__}: {', '.join(filter(None, facts))}", **style.PLAIN)
    handles = [*subject.handles(30), *density_handles()]
    style.legend(figure, handles, loc="outside lower center", ncols=1 + 2 * across, fontsize=9)
    return figure


def _draw_plane(ax: Axes, columns: list[Column]) -> None:
    x, y = columns
    style.annotate(ax, [absence_note(x, y), x.subject.sample().note, draw_scatter(ax, x, y)])
