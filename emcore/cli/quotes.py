"""Cells that go on after their closing quote, such as `"Big" one`.

DuckDB would drop their quotes and their last letter, so they are quoted properly first.
"""

import codecs
import re
from io import BufferedIOBase

import numpy as np


def has_inner_quote(file: BufferedIOBase, separator: str) -> bool:
    """One with text on both sides. This is quick, and clears nearly every file."""
    is_text = np.ones(256, bool)
    is_text[list(f'{separator}"\r\n'.encode())] = False
    block = file.read(1 << 20).removeprefix(codecs.BOM_UTF8)
    while block:
        if b'"' in block:
            codes = np.frombuffer(block, np.uint8)
            before = np.flatnonzero(codes[1:-1] == ord('"'))
            if (is_text[codes[before]] & is_text[codes[before + 2]]).any():
                return True
        more = file.read(1 << 20)
        block = more and block[-2:] + more
    return False


def requoted(text: bytes, separator: str, title: str) -> bytes:
    """With each such cell quoted whole, so that it reads as it is written."""
    text = text.removeprefix(codecs.BOM_UTF8)

    def mend(cell: re.Match[bytes]) -> bytes:
        if not cell[2].strip():
            return cell[0]
        if re.search(rb"[\r\n]", cell[1]):
            line = len(text[: cell.start() + 1].splitlines())
            raise ValueError(
                f"Line {line:,} of {title} has a quote that is not closed, which would draw the "
                "next lines into its cell. Close it or delete it."
            )
        return b'"' + cell[0].replace(b'"', b'""') + b'"'

    within = rf"[^{re.escape(separator)}\r\n]"
    padding = "" if separator == " " else " ?"
    return re.sub(rf'(?<!{within}){padding}"((?:[^"]++|"")*+)"({within}*)'.encode(), mend, text)
