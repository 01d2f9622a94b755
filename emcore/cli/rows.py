"""Which of a file's rows a model gets and in what order, and the way back to the file."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from emcore.cli.console import counted, say
from emcore.cli.sheet import Cells, Sheet

#: The library's words for what has another name here.
WORDS = {
    r"\bcovariance_type\b": "--covariance",
    r"\bsample_weight\b": "--weights",
    r"\bnoise=True\b": "--noise",
    r"\bn_(components|states)\b": "-k",
    r"; see degenerate_|, and they are marked in degenerate_": "",
    r"a noise component or Student-t .*Mixture": "--noise or --family student-t",
    r" Make it missing, or list it in .*": " If it should count as missing, name it with --na.",
}


class Rows(NamedTuple):
    title: str
    n_in_file: int
    #: For each of the model's rows, its place in the file. None if they are the same.
    places: np.ndarray | None
    #: Of the sequences, if a column names them.
    lengths: np.ndarray | None

    def pick(self, values: Any) -> Any:
        return values if self.places is None else values.take(self.places)

    def restore(self, values: Any) -> pa.Array:
        """A result for each of the file's rows, with null for those that were left out."""
        if self.places is None:
            return values
        back = np.full(self.n_in_file, -1)
        back[self.places] = np.arange(len(self.places))
        return values.take(pa.array(back, mask=back < 0))

    def number(self, i: int) -> int:
        """Of one of the model's rows in the file, where the first below the header is 1."""
        return 1 + (i if self.places is None else int(self.places[i]))

    def reword(self, message: str) -> str:
        """A message of the library's, in the terms of the file and the options."""

        def renumbered(match: re.Match[str]) -> str:
            return re.sub(r"\d+", lambda digits: str(self.number(int(digits[0]))), match[0])

        message = re.sub(r"sample_weight\[(\d+)\]", r"The weight in row \1", message)
        message = re.sub(r"\b[Rr]ows? (\d+|\[[\d, ]+\])", renumbered, message)
        for word, own in WORDS.items():
            message = re.sub(word, own, message)
        return re.sub(
            r"(?<=\bIn )X(?=,)|(?<!')\bX(?= (has|is|contains)\b)", lambda _: self.title, message
        )


def arrange(sheet: Sheet, cells: Cells, chain: bool, sequence: int | None) -> Rows:
    """Without the empty rows, and with the rows of each sequence together."""
    spacers = cells.empty
    if spacers.any() and sequence is None and (chain or len(sheet.names) == 1):
        # Here an empty row is a missing observation, unless nothing follows it.
        spacers = np.logical_and.accumulate(spacers[::-1])[::-1]
    places = np.flatnonzero(~spacers) if spacers.any() else None
    if places is not None:
        say(f"Passed over {counted(int(spacers.sum()), 'empty row')}.")
    rows = Rows(sheet.title, len(spacers), places, None)
    if sequence is None:
        return rows
    names = rows.pick(cells.labels[sequence])
    if names.null_count:
        raise ValueError(
            f"Row {rows.number(int(names.is_null().to_numpy().argmax()))} of {sheet.title} has "
            f"no sequence in column {sheet.names[sequence]!r}."
        )
    codes = np.concatenate([part.indices.to_numpy() for part in names.dictionary_encode().chunks])
    if (np.diff(codes) < 0).any():
        order = np.argsort(codes, kind="stable")
        places = order if places is None else places[order]
    return rows._replace(places=places, lengths=np.bincount(codes))
