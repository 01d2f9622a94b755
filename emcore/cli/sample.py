"""`emcore sample`."""

from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa

from emcore.cli import columns, saved
from emcore.cli.console import listing, reporting
from emcore.cli.output import check_table_output, unused, write_table
from emcore.cli.rows import arrange
from emcore.cli.saved import Saved
from emcore.cli.sheet import open_sheet

#: Rows are drawn in memory, at several dozen bytes a cell.
MOST_CELLS = 10**9


def run(args: Namespace) -> None:
    check_table_output(args, args.model, args.given)
    with reporting():
        own = saved.load(args.model)
    own.check_self_contained()
    if (args.n or 0) * len(own.labels) > MOST_CELLS:
        raise ValueError(f"-n asks for more than {MOST_CELLS:,} cells, which is the limit.")
    inputs, keywords, reword = own.family.inputs(), {}, str
    given: dict[Any, Any] = {}
    if args.trials is not None and (args.given or "trials" not in own.family.extras):
        raise ValueError("--trials is for binomial and multinomial models, without --given.")
    if args.given:
        given, reword = _read_inputs(own, args)
    elif args.trials is not None and inputs:
        given = {label: pa.array(np.full(args.n, args.trials)) for label in inputs}
    elif args.trials is not None:
        keywords["trials"] = args.trials
    elif inputs:
        trials = ", or --trials N" * ("trials" in own.family.extras)
        raise ValueError(
            f"Each row of this model needs its {listing(inputs)}. Use --given FILE in place of "
            f"-n{trials}."
        )
    if given:
        keywords["X"] = own.as_input(pa.table({str(label): given[label] for label in inputs}))

    own.model.random_state = args.seed
    with reporting(reword):
        rows, labels = own.model.sample(args.n, **keywords)
    drawn = [label for label in own.labels if label in (own.family.columns or ())]
    values = given | dict(zip(drawn, saved.columns_of(rows).values(), strict=True))
    order = [label for label in own.labels if label in values]
    names = [label if isinstance(label, str) else f"column{label + 1}" for label in order]
    table = [*(values[label] for label in order), pa.array(labels)]
    if not (own.is_chain or given):
        # Gaussian mixtures give them grouped by component, and a part should be a sample too.
        shuffled = np.random.default_rng([args.seed, 1]).permutation(len(labels))
        table = [column.take(shuffled) for column in table]
    write_table([*names, unused(own.unit, names)], table, args)


def _read_inputs(own: Saved, args: Namespace) -> tuple[dict[Any, Any], Any]:
    """The predictors or trials, and what puts a message in the terms of their file."""
    if not (inputs := own.family.inputs()):
        raise ValueError("--given is for models with predictors or a column of trials. Use -n.")
    with open_sheet(args.given, args) as sheet:
        places = {
            label: sheet.find(label, "the model") if j is None else j
            for label, j in columns.matched(sheet, inputs, None).items()
        }
        cells = sheet.read(list(places.values()))
        rows = arrange(sheet, cells, own.is_chain, None)
        values = {label: columns.as_numbers(sheet, cells, j) for label, j in places.items()}
    return {label: rows.pick(column) for label, column in values.items()}, rows.reword
