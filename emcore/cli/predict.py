"""`emcore predict`."""

from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emcore.cli import columns, saved
from emcore.cli.console import LISTED_IN_USE, counted, listing, reporting, say
from emcore.cli.output import as_text, check_table_output, unused, write_table
from emcore.cli.rows import arrange
from emcore.cli.saved import Saved
from emcore.cli.sheet import Sheet, open_sheet


def run(args: Namespace) -> None:
    check_table_output(args, args.model, args.file)
    with reporting():
        own = saved.load(args.model, args.threads)
    _check(own, args)
    with open_sheet(args.file, args, flags=own.takes_flags) as sheet:
        places = _places(own, sheet, args)
        sequence = None if args.sequence is None else sheet.find(args.sequence, "--sequence")
        known = own.family.categories_by_column()
        labelled = [j for label, j in places.items() if label in known]
        labelled += [] if sequence is None else [sequence]
        cells = sheet.read(list(places.values()), labelled, range(len(sheet.names)))
        given = own.values(sheet, cells, places)
        rows = arrange(sheet, cells, own.is_chain, sequence)
    if own.is_chain and sequence is None:
        say("The rows are taken as one sequence. If they are several, add --sequence COLUMN.")

    names, table = list(sheet.headings), list(cells.originals.values())
    for label in own.labels:
        if label not in places:
            places[label] = len(names)
            given[label] = pa.nulls(rows.n_in_file, pa.float64())
            names, table = [*names, label], [*table, given[label]]
    X = own.as_input(rows.pick(pa.table({str(label): given[label] for label in own.labels})))
    keywords = {} if rows.lengths is None else {"lengths": rows.lengths}
    with reporting(rows.reword):
        if args.impute:
            filled = saved.columns_of(own.model.impute(X, **keywords)).values()
            count = 0
            for label, values in zip(own.labels, map(rows.restore, filled), strict=True):
                gaps = pc.and_(given[label].is_null(nan_is_null=True), values.is_valid())
                table[places[label]] = _filled(table[places[label]], gaps, values, args.decimal)
                count += pc.sum(gaps).as_py()
            say(f"Filled {counted(count, 'cell')}.")
        else:
            results = {own.unit: own.model.predict(X, **keywords)}
            if args.probabilities:
                shares = own.model.predict_proba(X, **keywords)
                results |= {f"p{k}": column for k, column in enumerate(shares.T)}
            for name, values in results.items():
                names.append(unused(name, names))
                table.append(rows.restore(pa.array(np.ascontiguousarray(values))))
    write_table(names, table, args, sheet.source.separator)


def _check(own: Saved, args: Namespace) -> None:
    if args.sequence is not None and not own.is_chain:
        raise ValueError(f"--sequence is for hidden Markov models, and {args.model} is a mixture.")
    if args.impute and not hasattr(own.model, "impute"):
        raise ValueError(f"{args.model} is a {type(own.model).__name__}, which cannot impute.")
    own.check_self_contained()


def _places(own: Saved, sheet: Sheet, args: Namespace) -> dict[Any, int]:
    """Of the model's columns. Responses that are to be imputed need not be there."""
    found = columns.matched(sheet, own.labels, args.columns)
    optional = own.family.references("y") if args.impute else []
    if absent := [label for label, j in found.items() if j is None and label not in optional]:
        hint = " To estimate a response, add --impute." * (absent == own.family.references("y"))
        raise ValueError(
            f"{sheet.title} lacks the model's {listing(map(repr, absent))}. It has "
            f"{listing(sheet.names)}. If they have other names, list them with --columns in the "
            f"order {listing(own.labels)}.{hint}"
        )
    places = {label: j for label, j in found.items() if j is not None}
    pairs = [(sheet.names[j], label) for label, j in places.items()]
    told = [name if name == label else f"{name} as {label}" for name, label in pairs]
    say(f"Using {listing(told, LISTED_IN_USE)}.")
    return places


def _filled(original: Any, gaps: Any, values: Any, decimal: str | None) -> Any:
    """The cells that were there stay as they were."""
    if not pc.any(gaps).as_py():
        return original
    if pa.types.is_string(original.type):
        return pc.if_else(gaps, as_text(values, decimal), original)
    if pa.types.is_floating(original.type):
        return pc.if_else(gaps, values.cast(original.type), original)
    if pa.types.is_duration(original.type):
        return pc.if_else(gaps, pc.round(values).cast(pa.int64()).cast(original.type), original)
    return pc.if_else(gaps, values, original.cast(values.type))
