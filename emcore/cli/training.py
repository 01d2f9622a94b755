"""The data that `fit` takes from a file, and the part that each column plays."""

from argparse import Namespace
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from emcore.cli import columns
from emcore.cli.console import LISTED_IN_USE, counted, listing, quoted, say
from emcore.cli.rows import Rows, arrange
from emcore.cli.sheet import Cells, Sheet

ROLES = ("weights", "sequence", "response", "trials", "censored")


class Training(NamedTuple):
    X: pa.Table
    rows: Rows
    #: Of the estimator's `fit`.
    keywords: dict[str, Any]
    #: Of its family.
    settings: dict[str, Any]
    #: The modelled columns, or a regression's predictors.
    used: list[str]
    #: Why, by name.
    left_out: dict[str, str]


def read_training(sheet: Sheet, args: Namespace) -> Training:
    roles = _roles(sheet, args)
    taken = [j for places in roles.values() for j in places]
    chosen, reasons = _choose(sheet, args, taken)
    labelled, sequence = args.family == "categorical", roles.get("sequence", [])
    numbers = [j for j in taken if j not in sequence]
    cells = sheet.read(chosen + numbers, sequence + chosen * labelled)
    if args.columns is None:
        chosen = _keep_usable(sheet, cells, chosen, reasons, labelled)
    left_out = {sheet.names[j]: reasons[j] for j in sorted(reasons)}
    told = [f"{name} ({reason})" for name, reason in left_out.items()]
    if not chosen:
        raise ValueError(
            f"{sheet.title} has no column to fit: {listing(told or sheet.names)}. Name some with "
            "--columns; use --family categorical for labels, or --sep if the cells are not split."
        )
    rows = arrange(sheet, cells, args.hmm, sequence[0] if sequence else None)
    inside = chosen + [j for j in numbers if j not in roles.get("weights", ())]
    for name, count in Counter(sheet.names[j] for j in inside).most_common(1):
        if count > 1:
            raise ValueError(f"{sheet.title} has {count} columns called {name!r}. Rename them.")
    read = columns.as_labels if labelled else columns.as_numbers
    X = rows.pick(pa.table({sheet.names[j]: read(sheet, cells, j) for j in inside}))

    keywords = {} if rows.lengths is None else {"lengths": rows.lengths}
    if "weights" in roles:
        keywords["sample_weight"] = _weights(sheet, cells, roles["weights"][0], rows, args.hmm)
    names = {role: [sheet.names[j] for j in places] for role, places in roles.items()}
    settings: dict[str, Any] = {
        role: own[0] if len(own) == 1 else own for role, own in names.items() if role in ROLES[2:]
    }
    if args.trials is not None and "trials" not in roles:
        settings["trials"] = int(args.trials)

    used = [sheet.names[j] for j in chosen]
    within = "" if rows.lengths is None else f" in {counted(len(rows.lengths), 'sequence')}"
    parts = "".join(f"; {role}: {listing(own)}" for role, own in names.items())
    say(f"Using {counted(X.num_rows, 'row')}{within} of {listing(used, LISTED_IN_USE)}{parts}.")
    if told:
        say(
            f"Left out: {', '.join(told)}."
            if args.columns is None
            else f"Left out: {listing(told)}."
        )
    if gaps := sum(map(columns.count_missing, X.columns)):
        say(f"Missing: {counted(gaps, 'cell')}.")
    for name in names.get("censored", ()):
        # A survival table's `event` means the opposite, and would be fitted without complaint.
        marks = X[name].to_numpy()
        say(
            f"By {name}, the true value is above the given one in "
            f"{counted(int((marks == 1).sum()), 'row')}, and below it in {(marks == -1).sum():,}. "
            "If 1 marks an observed event, as in a survival table, give a column of the opposite."
        )
    if not labelled and all(map(columns.ends_in_total, X.select(used).columns)):
        say(
            f"emcore: warning: Row {rows.number(X.num_rows - 1)} of {sheet.title} is the sum of "
            "the others. If it is a row of totals, delete it: it is being fitted as data."
        )
    return Training(X, rows, keywords, settings, used, left_out)


def _roles(sheet: Sheet, args: Namespace) -> dict[str, list[int]]:
    roles: dict[str, list[int]] = {}
    for role in ROLES:
        key = getattr(args, role)
        if key is None or (role == "trials" and key.isdecimal()):
            continue
        option = f"--{role}"
        places = sheet.find_all(key, option) if role in ROLES[2:] else [sheet.find(key, option)]
        for other, theirs in roles.items():
            if not set(places).isdisjoint(theirs):
                raise ValueError(f"--{other} and {option} name the same column.")
        roles[role] = places
    return roles


def _choose(sheet: Sheet, args: Namespace, taken: list[int]) -> tuple[list[int], dict[int, str]]:
    """The columns to read, and the reasons against the others, before any is read."""
    excluded = [] if args.exclude is None else sheet.find_all(args.exclude, "--exclude")
    reasons = {j: "in --exclude" for j in excluded if j not in taken}
    free = [j for j in range(len(sheet.names)) if j not in taken and j not in reasons]
    if args.columns is not None:
        chosen = [j for j in sheet.find_all(args.columns, "--columns") if j in free]
        return chosen, reasons | {j: "not in --columns" for j in free if j not in chosen}
    reasons |= {j: why for j in free if (why := columns.why_an_id(sheet, j))}
    return [j for j in free if j not in reasons], reasons


def _keep_usable(
    sheet: Sheet, cells: Cells, chosen: list[int], reasons: dict[int, str], labelled: bool
) -> list[int]:
    """Adds to `reasons`."""
    doubts = {}
    for j in chosen:
        if labelled:
            why = "empty" if cells.labels[j].null_count == len(cells.empty) else None
        else:
            why = columns.why_not_numbers(sheet, cells, j)
        if why:
            reasons[j] = why
        elif not labelled and (code := columns.code_in(sheet, j)):
            doubts[j] = f"codes such as {quoted(code)}"
        elif columns.counts_rows(cells.numbers[j], cells.empty):
            doubts[j] = "it counts the rows"
    # If there is nothing else, they are the data, as the values of a frequency table are.
    if any(j not in reasons and j not in doubts for j in chosen):
        reasons |= doubts
    return [j for j in chosen if j not in reasons]


def _weights(sheet: Sheet, cells: Cells, j: int, rows: Rows, chain: bool) -> np.ndarray:
    weights = rows.pick(columns.as_numbers(sheet, cells, j)).to_numpy()
    place = f"of {sheet.title}, column {sheet.names[j]!r},"
    if (bad := ~((weights >= 0) & np.isfinite(weights))).any():
        value = weights[i := int(bad.argmax())]
        shown = "no weight" if np.isnan(value) else f"the weight {value:g}"
        raise ValueError(f"Row {rows.number(i)} {place} has {shown}. Give one of at least 0.")
    if not chain:
        return weights
    lengths = np.array([len(weights)]) if rows.lengths is None else rows.lengths
    firsts = weights[lengths.cumsum() - lengths]
    if (differs := weights != firsts.repeat(lengths)).any():
        raise ValueError(
            f"Row {rows.number(int(differs.argmax()))} {place} has another weight than the rows "
            "before it. With --hmm, a weight is that of a whole sequence."
        )
    return firsts
