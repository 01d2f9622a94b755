"""Files as people save them give the clean file's fit, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from command import FAITHFUL, FAITHFUL_MAXIMUM, fit

from emcore import GaussianMixture

TEXT = FAITHFUL.read_text()
HEADER, *LINES = TEXT.splitlines()
FRAME = pd.read_csv(FAITHFUL)
CONTINENTAL = TEXT.replace(",", ";").replace(".", ",")


def lines(*parts):
    return "\n".join(parts) + "\n"


def with_column(name, cell, separator=","):
    rows = [f"{cell(i)},{line}" for i, line in enumerate(LINES)]
    return lines(f"{name},{HEADER}", *rows).replace(",", separator)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def is_faithful(outcome):
    report = outcome.json
    assert report["n_rows"] == 272
    assert report["log_likelihood"] == pytest.approx(FAITHFUL_MAXIMUM, abs=1e-4)
    return True


SAME = {
    "semicolons, BOM and CRLF": ("\ufeff" + TEXT.replace(",", ";").replace("\n", "\r\n"), ""),
    "mixed line ends": (TEXT.replace("\n", "\r\n", 9), ""),
    "padded and quoted": (lines('"eruptions" , "waiting"', *LINES).replace(",", ", "), ""),
    "empty rows": (lines(HEADER, *LINES[:9], "", "  ", ",", *LINES[9:], ",", ""), "3 empty rows"),
    "title": ("Old Faithful\n\n" + TEXT, "'Old Faithful'"),
    "a spreadsheet's title": ("Old Faithful,\n,\n" + TEXT, "'Old Faithful'"),
    "comments": ("# made, by hand\n# in 1990\n" + TEXT, "# in 1990"),
    "Excel's hint": ("sep=;\n" + with_column("a;b;c", lambda i: "x;y;z", ";"), "'sep='"),
    "no header": (lines(*LINES), "no header"),
    "R": (with_column('""', lambda i: f'"{i + 1}"'), "column1 (row names)"),
    "R's write.table": (with_column("", lambda i: i + 1, "\t").lstrip(), "row names"),
    "pandas": (FRAME.set_axis(FRAME.index[::-1] * 3).to_csv(), "row names"),
    "pandas twice": (with_column("Unnamed: 0", lambda i: i * i), "row names"),
    "pandas, of an array": (pd.DataFrame(FRAME.to_numpy()).to_csv(), "of 0, 1."),
    "trailing separators": (TEXT.replace("\n", ",\n"), "column3 (empty)"),
    "trailing separators below the header": (lines(HEADER, *(f"{x}," for x in LINES)), ""),
    "ids": (with_column("site_id", lambda i: i % 7), "site_id (an id"),
    "codes": (with_column("agent", lambda i: f"{i % 9:03}"), "agent (codes such as '000')"),
    "years": (with_column("year", lambda i: 1700 + i), "year (it counts the rows)"),
    "dates": (with_column("day", lambda i: f"{i % 28 + 1}.01.2020"), "day (text such as"),
    "underscores": (with_column("plot", lambda i: f"{i}_1"), "plot (text such as '0_1')"),
    "a hash": (with_column("tag", lambda i: "#a" if i % 2 else "b"), "tag (text"),
    "commas in text": (with_column("note", lambda i: "a|b|c|d", ";").replace("|", ","), "note"),
    "cells of two lines": (with_column("note", lambda i: '"a\nb"'), "note"),
}


@pytest.mark.parametrize("case", SAME)
def test_untidy_files_give_the_same_fit(case, saved):
    content, note = SAME[case]
    outcome = fit(saved(content))
    assert is_faithful(outcome)
    assert note in outcome.err


MENDED = {
    "decimal commas": (CONTINENTAL, ["'eruptions'", "'3,6'", "--decimal ,"], ["--decimal", ","]),
    "decimal commas throughout": (
        CONTINENTAL.replace("\n", ",0\n").replace("waiting,0", "waiting"),
        ["'eruptions'", "'3,6'", "--decimal ,"],
        ["--decimal", ","],
    ),
    "spaces": (TEXT.replace(",", " "), ["'3.6 79'", "--sep space"], ["--sep", "space"]),
    "cp1252": (("durée" + TEXT[9:]).encode("cp1252"), ["--encoding"], ["--encoding", "cp1252"]),
    "utf-16": (TEXT.encode("utf-16"), ["--encoding utf-16"], ["--encoding", "utf-16"]),
    "years as names": (lines("2019,2020", *LINES), ["'2019'", "--header"], ["--header"]),
    "a preamble": ("made,1990\nby,hand\n" + TEXT, ["--skip"], ["--skip", 2]),
    "compressed": (gzip.compress(TEXT.encode()), ["--format"], ["--format", "gz"]),
}


@pytest.mark.parametrize("case", MENDED)
def test_the_message_names_the_option_that_mends_it(case, saved):
    content, words, options = MENDED[case]
    assert fit(saved(content)).refuses(*words)
    assert is_faithful(fit(saved(content), *options))


REFUSED = {
    "empty": ("", ["is empty"]),
    "header only": (lines(HEADER), ["no rows"]),
    "no numbers": ("a,b\nx,y\nz,w\n", ["no column to fit", "a (text such as 'x')"]),
    "units": (lines(HEADER, "min,min", *LINES), ["'min' in row 1", "units"]),
    "a long last row": (TEXT + "1,2,3\n", ["Row 273", "'1,2,3'"]),
    "a long row far down": (lines(HEADER, *LINES * 100, "1,2,,,5"), ["Row 27201", "more cells"]),
    "a word far down": (
        lines(HEADER, *LINES * 100, "2,soon"),
        ["'waiting'", "'soon' in row 27201", "--na='soon'", "--columns"],
    ),
    "commas below a long gap": (
        lines("a;b", *["1;"] * 500, "1;2,5"),
        ["'b'", "'2,5' in row 501", "--decimal ,"],
    ),
    "percentages": ("a,b\n1,5%\n2,7%\n", ["'b'", "'5%'"]),
    "an open quote": (lines(HEADER, *LINES[:9], '"3,4', *LINES[9:]), ["quote"]),
    "infinity": (lines(HEADER, ",", "1,2", "inf,3", *LINES), ["row 3", "'eruptions'"]),
    "one name twice": (lines("a,a", *LINES), ["2 columns called 'a'"]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_refused(case, saved):
    content, words = REFUSED[case]
    assert fit(saved(content)).refuses(*words)


def test_an_open_quote_far_down_does_not_lose_rows_silently(saved):
    rows = [f"{line},x" for line in LINES * 100]
    outcome = fit(saved(lines(f"{HEADER},note", *rows, '1,2,"x', *rows[:50])), k=1)
    assert "Row 27201" in outcome.err
    assert "quote" in outcome.err


@pytest.mark.parametrize(
    ("cell", "options"),
    [("1,234.5", [","]), ("1.234,5", ["."]), ("1\u00a0234,5", [" ", "--decimal", ","])],
)
def test_thousands(cell, options, saved):
    path = saved(f"a;b\n{cell};5\n10;2\n20;9\n")
    assert fit(path, k=1).refuses("'a'", repr(cell), "--thousands")
    means = fit(path, "--thousands", *options, k=1).json["parameters"]["means"]
    assert means[0][0] == pytest.approx(1264.5 / 3)


def test_marks_are_not_read_as_what_they_are_not(saved):
    path = saved("a;b\n1,5;1.234\n2;7\n3;9\n")
    assert fit(path, "--thousands", ",").refuses("'1,5'")
    assert fit(path, "--decimal", ",").refuses("'1.234'", "--thousands .")


def test_missing_values(saved):
    words = ["", " ", "NA", "na", "NaN", "nan", "N/A", "n/a", "null", "NULL", "?", "-999.0"]
    X = FRAME.to_numpy(copy=True)
    X[: len(words), 1] = np.nan
    rows = [f"{x},{word}" for x, word in zip(X[:, 0], words, strict=False)]
    outcome = fit(saved(lines(HEADER, *rows, *LINES[len(words) :])), "--na", "?", "--na", "-999")
    assert outcome.json["log_likelihood"] == pytest.approx(
        GaussianMixture(2, random_state=0).fit(X).log_likelihood_
    )
    assert "Missing: 12 cells" in outcome.err


def test_a_short_row_is_used_and_reported(saved):
    outcome = fit(saved(TEXT + "3.5\n"))
    assert outcome.json["n_rows"] == 273
    assert "from row 273" in outcome.err


def test_a_row_of_totals_gets_a_warning(saved):
    outcome = fit(saved(TEXT + "{},{}\n".format(*FRAME.sum())))
    assert "Row 273" in outcome.err
    assert "row of totals" in outcome.err


def test_formats(saved, tmp_path):
    assert is_faithful(fit(saved(gzip.compress(TEXT.replace(",", "\t").encode()), "a.TSV.GZ")))
    FRAME.assign(day=pd.Timestamp(0)).set_axis(FRAME.index[::-1].tolist()).to_parquet(
        tmp_path / "a.parquet"
    )
    assert is_faithful(fit(tmp_path / "a.parquet"))
    for array in FRAME.to_numpy().astype(">f8"), FRAME.to_records(index=False):
        np.save(tmp_path / "a.npy", array)
        assert is_faithful(fit(tmp_path / "a.npy"))


def test_damaged_and_foreign_files(saved, tmp_path):
    assert fit(saved(TEXT, "a.parquet")).refuses("a.parquet cannot be read")
    assert fit(saved(gzip.compress(TEXT.encode())[:-200], "a.csv.gz")).refuses("a.csv.gz")
    assert fit(saved(TEXT, "a.xlsx")).refuses("Save it as CSV")
    np.save(tmp_path / "a.npy", np.array([[{}]], object))
    assert fit(tmp_path / "a.npy").refuses("a.npy")
    assert fit(tmp_path).refuses("Is a directory")


def test_names_are_only_names(saved, tmp_path):
    saved("a\n1\n", "k=1/x1.csv")
    odd = ["a\"; DROP TABLE t; --'", "wait, in $path"]
    path = saved(FRAME.set_axis(odd, axis=1).to_csv(index=False), "k=1/x[1]'*\\.csv")
    outcome = fit(path, "--columns", ",".join(odd).upper())
    assert is_faithful(outcome)
    assert outcome.json["columns"] == odd
    assert fit(tmp_path / "k=1" / "*.csv").refuses("No such file")


def test_choosing_columns(saved):
    path = saved(with_column("id", lambda i: i % 5))
    assert fit(path, "--columns", "3,ID").json["columns"] == ["waiting", "id"]
    report = fit(path, "--exclude", "waiting").json
    assert report["columns"] == ["eruptions"]
    assert list(report["left_out"]) == ["id", "waiting"]
    assert fit(path, "--columns", "wait").refuses("'wait'", "id, eruptions, waiting")


@pytest.mark.parametrize("separator", [";", "\t"])
def test_decimal_commas_do_not_split_a_file_without_a_header(saved, separator):
    rows = [f"{a:.3f}{separator}{b:.1f}".replace(".", ",") for a, b in FRAME.to_numpy()]
    assert is_faithful(fit(saved(lines(*rows)), "--decimal", ","))


def test_a_lone_column_of_decimal_commas_is_one_column(saved):
    rows = [f"{a:.3f}".replace(".", ",") for a in FRAME["eruptions"]]
    report = fit(saved(lines(*rows)), "--decimal", ",", k=1).json
    assert np.ravel(report["parameters"]["means"]) == pytest.approx([FRAME["eruptions"].mean()])


def test_a_stray_quote_far_down_does_not_swallow_rows(saved):
    rows = [f"plain\t{i % 7}\t{i % 11}" for i in range(30_000)]
    rows[29_000], rows[29_500] = '"open\t1\t2', '"Big" one\t1\t2'
    assert fit(saved(lines("note\tx\ty", *rows))).refuses("Line 29,002", "not closed")


def test_names_that_could_be_flags_are_a_header(saved):
    rows = [f"{i % 2},{i % 3 // 2},{i % 5 // 3}" for i in range(30)]
    report = fit(saved(lines("E,F,Y", *rows)), "--family", "bernoulli").json
    assert (report["columns"], report["n_rows"]) == (["E", "F", "Y"], 30)


def test_half_precision_is_read(tmp_path):
    np.save(tmp_path / "half.npy", X := FRAME.to_numpy(np.float16))
    expected = GaussianMixture(2, random_state=0).fit(X.astype(float)).log_likelihood_
    assert fit(tmp_path / "half.npy").json["log_likelihood"] == pytest.approx(expected)
