"""The commands give what the library does, and behave as programs in a shell should."""

import gzip
import os
import sys

import numpy as np
import pandas as pd
import pytest
from command import FAITHFUL, FAITHFUL_MAXIMUM, fit, run

import emcore
from emcore import HMM, Mixture, families
from emcore.cli.arguments import FAMILIES

RNG = np.random.default_rng(0)
KIND = RNG.integers(2, size=120)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(0.1, 1, 120).round(3),
        "size": RNG.gamma(20, 0.1 + KIND).round(3),
        "hits": RNG.binomial(20, 0.1 + 0.6 * KIND),
        "tries": 20 + RNG.integers(3, size=120),
        "lost": RNG.integers(5, size=120) // 4,
        "colour": np.where(RNG.random(120) < 0.2 + 0.6 * KIND, "red", "blue"),
    }
)
#: Each family's options, and the same in Python.
CASES = {
    "gaussian": ("size --censored lost", families.Gaussian(censored="lost")),
    "student-t": ("size,x --covariance diag", families.StudentT("diag")),
    "lognormal": ("size", families.LogNormal()),
    "exponential": ("size", families.Exponential()),
    "gamma": ("size", families.Gamma()),
    "bernoulli": ("lost", families.Bernoulli()),
    "binomial": ("hits --trials tries", families.Binomial("tries")),
    "poisson": ("hits", families.Poisson()),
    "negative-binomial": ("hits", families.NegativeBinomial()),
    "categorical": ("colour,lost", families.Categorical()),
    "multinomial": ("hits,tries", families.Multinomial()),
    "linear-regression": ("x --response size", families.LinearRegression(response="size")),
    "poisson-regression": ("x --response hits", families.PoissonRegression(response="hits")),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    return tmp_path


@pytest.fixture(scope="module")
def geyser(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "geyser.emcore"
    assert fit(FAITHFUL, "--save", path).status == 0
    return path


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_fitted_applied_and_sampled_as_in_python(name):
    options, family = CASES[name][0].split(), CASES[name][1]
    report = fit("table.csv", "--family", name, "--save", "m", "--columns", *options).json
    X = TABLE[options[0].split(",") + family.references()]
    expected = Mixture(family, 2, random_state=0).fit(X)
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert report["bic"] == pytest.approx(expected.bic(X))
    assert report["family"] == name
    labels = [int(row[-1]) for row in run("predict", "m", "table.csv").rows()[1:]]
    assert labels == expected.predict(X).tolist()
    size = ["--given", "table.csv"] if expected.family_.inputs() else ["-n", 120]
    header, *drawn = run("sample", "m", *size).rows()
    assert header == [name for name in X if name != "lost" or "--censored" not in options] + [
        "component"
    ]
    assert len(drawn) == 120


def test_a_hidden_markov_model_is_chosen_and_drawn(folder):
    TABLE.sort_values("size")[["hits"]].to_csv("chain.csv", index=False)
    report = fit("chain.csv", "--hmm", "--family", "poisson", "--plot", "a.svg", k="1-2").json
    assert (report["model"], report["n_components"]) == ("HMM", 2)
    assert "<svg" in (folder / "a.svg").read_text()


def test_a_range_chooses_among_all_structures_and_draws(folder):
    outcome = fit(FAITHFUL, "--plot", "fit.PNG", k="1-4")
    report = outcome.json
    # mclust's choice, with a BIC of 2314.316.
    assert (report["covariance_type"], report["n_components"]) == ("EEE", 3)
    assert report["bic"] == pytest.approx(2314.3, abs=0.02)
    assert len(report["candidates"]) == 4 * 14
    assert (folder / "fit.PNG").read_bytes().startswith(b"\x89PNG")
    report = fit(FAITHFUL, "--covariance", "diag,vev", "--criterion", "ICL", k="1,2").json
    assert {row["covariance_type"] for row in report["candidates"]} == {"diag", "VEV"}
    assert report["criterion"] == "icl"


def test_failed_candidates_leave_the_json_valid(folder):
    (folder / "few.csv").write_text("a\n1\n2.5\n4\n")
    report = fit("few.csv", "--covariance", "full", k="1,5").json
    assert report["candidates"][1]["bic"] is None


def test_summary_and_info(geyser):
    printed = run("fit", FAITHFUL, "-k", 2)
    assert printed.out == run("info", geyser).out == f"{emcore.load(geyser).summary()}\n"
    assert printed.err == "Using 272 rows of eruptions, waiting.\n"
    report = run("info", geyser, "--json").json
    assert report["log_likelihood"] == pytest.approx(FAITHFUL_MAXIMUM)
    assert report["covariance_type"] == "full"


def test_weights(folder):
    days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    pd.DataFrame({"deaths": range(10), "days": days}).to_csv("deaths.csv", index=False)
    report = fit("deaths.csv", "--family", "poisson", "--weights", "days").json
    assert report["log_likelihood"] == pytest.approx(-1989.946, abs=1e-3)
    (folder / "bad.csv").write_text("a,w\n1,2\n3,\n4,1\n")
    assert fit("bad.csv", "--weights", "w").refuses("Row 2", "no weight")


def test_interleaved_sequences_with_weights():
    rows = TABLE[["hits"]].assign(who=["07", "7", "b"] * 40, w=[1, 2, 3] * 40)
    rows.to_csv("chain.csv", index=False)
    options = ["--family", "poisson", "--hmm", "--sequence", "who", "--weights", "w"]
    report = fit("chain.csv", *options, "--save", "m").json
    parts = [rows.hits.to_numpy()[s::3] for s in range(3)]
    expected = HMM(families.Poisson(), 2, random_state=0).fit(parts, sample_weight=[1, 2, 3])
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    written = run("predict", "m", "chain.csv", "--sequence", "who", "--probabilities").rows()
    assert written[0] == ["hits", "who", "w", "state", "p0", "p1"]
    shares = np.stack(expected.predict_proba(parts), axis=1).reshape(120, 2)
    np.testing.assert_allclose(np.array([row[4:] for row in written[1:]], float), shares)
    assert "one sequence" in run("predict", "m", "chain.csv").err
    assert fit("chain.csv", "--hmm", "--weights", "w", "--exclude", "who").refuses(
        "Row 2", "whole sequence"
    )


def test_a_blank_line_in_a_series_is_a_missing_step(folder):
    (folder / "series.csv").write_text("n\n1\n0\n\n9\n12\n8\n\n\n")
    report = fit("series.csv", "--family", "poisson", "--hmm").json
    expected = HMM(families.Poisson(), 2, random_state=0).fit([1, 0, np.nan, 9, 12, 8])
    assert report["n_rows"] == 6
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_)


NEW = 'id,WAITING,component,eruptions\n007,80,"a, b",4.50\n,,,\n1e3,NA,é,1.80\n-5,050,,\n'


def test_predict_keeps_rows_and_text_and_matches_names(geyser, folder):
    (folder / "new.csv").write_text(NEW)
    X = pd.DataFrame({"eruptions": [4.5, 1.8, np.nan], "waiting": [80, np.nan, 50]})
    model = emcore.load(geyser)
    added = ["component_2", *model.predict(X).astype(str)]
    added.insert(2, "")
    lines = run("predict", geyser, "new.csv").out.splitlines()
    assert lines == [f"{old},{new}" for old, new in zip(NEW.splitlines(), added, strict=True)]

    filled, expected = run("predict", geyser, "new.csv", "--impute").out, model.impute(X)
    assert filled == NEW.replace("NA", str(expected.waiting[1])).replace(
        "050,,", f"050,,{expected.eruptions[2]}"
    )
    assert run("predict", geyser, "table.csv").refuses("'eruptions', 'waiting'", "--columns")
    assert "x as eruptions" in run("predict", geyser, "table.csv", "--columns", "x,size").err


def test_output_formats(geyser, folder):
    (folder / "new.csv").write_text("eruptions;waiting\n4,5;\n")
    header, row = run("predict", geyser, "new.csv", "--impute", "--decimal", ",").rows(";")
    assert (header, row[0], row[1][2]) == (["eruptions", "waiting"], "4,5", ",")
    FRAME = pd.read_csv(FAITHFUL)
    FRAME.to_parquet("in.parquet")
    expected = FRAME.assign(component=emcore.load(geyser).predict(FRAME))
    readers = {"a.parquet": pd.read_parquet, "a.tsv.gz": pd.read_table, "a.csv": pd.read_csv}
    for name, read in readers.items():
        assert run("predict", geyser, "in.parquet", "-o", name)[:2] == (0, "")
        pd.testing.assert_frame_equal(read(name), expected, check_dtype=False)


def test_models_from_python(folder):
    X = np.loadtxt(FAITHFUL, delimiter=",", skiprows=1)
    for model in (
        emcore.GaussianMixture(2, random_state=0).fit(X),
        emcore.BayesianGaussianMixture(n_components=2, random_state=0).fit(X),
        emcore.hmm.GaussianHMM(2, random_state=0).fit(X),
        Mixture(families.Gamma(), 2, noise=True, random_state=0).fit(X),
    ):
        emcore.save(model, "m")
        labels = [int(row[2]) for row in run("predict", "m", FAITHFUL).rows()[1:]]
        assert labels == model.predict(X).tolist()
        assert run("sample", "m", "-n", 3).rows()[0][:2] == ["column1", "column2"]
        assert run("info", "m", "--json").json["n_components"] == 2
    assert run("predict", "m", "table.csv").refuses("2 columns", "--columns")

    family = families.Product(a=(families.Categorical(), "colour"), b=(families.Gamma(), "size"))
    emcore.save(model := Mixture(family, 2, random_state=0).fit(TABLE), "m")
    (folder / "new.csv").write_text("size,colour\n25,\n2,blue\n")
    likeliest = model.impute(pd.DataFrame({"size": [25, 2], "colour": [None, "blue"]})).colour[0]
    assert run("predict", "m", "new.csv", "--impute").rows()[1] == ["25", likeliest]
    (folder / "new.csv").write_text("size,colour\n25,red\n2,green\n")
    assert run("predict", "m", "new.csv").refuses("'green' in row 2", "'blue', 'red'")


def test_a_regression_estimates_a_response_that_is_absent(folder):
    options = [
        "--family",
        "linear-regression",
        "--columns",
        "x",
        "--response",
        "size",
        "--save",
        "m",
    ]
    fit("table.csv", *options, k=1)
    (folder / "new.csv").write_text("x\n0.5\n")
    header, row = run("predict", "m", "new.csv", "--impute").rows()
    assert header == ["x", "size"]
    assert float(row[1]) == pytest.approx(np.polyval(np.polyfit(TABLE.x, TABLE["size"], 1), 0.5))
    assert run("predict", "m", "new.csv").refuses("'size'", "--impute")
    assert run("sample", "m", "-n", 3).refuses("--given")


def test_formulas_stay_text_and_numbers_stay_numbers(folder):
    risky, safe = ["=1+1", "@x", "+A1", "-2+3", " =A1"], ["-5", "+1.5e-3", "-1,5", "-", "a=b"]
    pd.DataFrame({"=name": risky + safe, "n": [1, 5] * 5}).to_csv("in.csv", index=False)
    fit("in.csv", "--family", "categorical", "--save", "m", k=1)
    outcome = run("predict", "m", "in.csv")
    assert [row[0] for row in outcome.rows()] == [f"'{x}" for x in ["=name", *risky]] + safe
    assert "6 cells" in outcome.err
    assert [row[0] for row in run("predict", "m", "in.csv", "--verbatim").rows()[1:6]] == risky
    assert run("sample", "m", "-n", 200, "-o", "drawn.csv").status == 0
    assert not pd.read_csv("drawn.csv")["'=name"].str.match("[=@]").any()
    assert len(run("predict", "m", "drawn.csv").rows()) == 201


def test_samples_follow_the_model_repeat_and_are_mixed(geyser):
    first = run("sample", geyser, "-n", 4000)
    rows, model = np.array(first.rows()[1:], float), emcore.load(geyser)
    for k in range(2):
        np.testing.assert_allclose(rows[rows[:, 2] == k, :2].mean(axis=0), model.means_[k], 0.02)
    assert rows[:500, 2].mean() == pytest.approx(model.weights_[1], abs=0.07)
    assert first == run("sample", geyser, "-n", 4000)
    assert first != run("sample", geyser, "-n", 4000, "--seed", 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-k 0", "from 1"),
        ("-k 5-2", "range"),
        ("-k 2 --covariance round", "'round'"),
        ("-k 2 --family poisson --covariance diag", "--covariance needs"),
        ("-k 2 --family binomial", "needs --trials"),
        ("-k 2 --family poisson --columns x", "in row 1, column 'x'"),
        ("-k 2 --columns colour", "'colour'"),
        ("-k 500", "120"),
        ("-k 2 --save table.csv", "overwrite"),
        ("-k 2 --save link", "overwrite"),
        ("-k 2 --save a.png --plot a.png", "overwrite"),
        ("-k 2 --save absent/m", "No such file"),
        ("-k 2 --save .", "name of a file"),
        ("-k 2 --plot fit.docx", ".png"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(options, words, folder):
    os.link("table.csv", "link")
    outcome = run("fit", "table.csv", *options.split())
    assert outcome.refuses(words)
    assert "Using" not in outcome.err or not ("--save" in options or "--plot" in options)
    assert sorted(os.listdir()) == ["link", "table.csv"]
    assert (folder / "table.csv").read_text() == TABLE.to_csv(index=False)


def test_predict_spares_the_model_and_an_earlier_output(geyser, folder):
    assert run("predict", geyser, FAITHFUL, "-o", geyser).refuses("overwrite")
    assert run("predict", FAITHFUL, geyser).refuses("Cannot load")
    (folder / "out.csv").write_text("earlier")
    assert run("predict", geyser, "table.csv", "-o", "out.csv").refuses("lacks")
    assert (folder / "out.csv").read_text() == "earlier"


def test_warnings_are_one_line_each():
    TABLE[["size"]].assign(same=1).to_csv("flat.csv", index=False)
    outcome = fit("flat.csv")
    (warning,) = outcome.json["warnings"]
    assert "'same'" in warning
    assert outcome.err.splitlines()[1:] == [f"emcore: warning: {warning}"]


def test_an_absent_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert fit("table.csv", "--plot", "a.png").refuses("matplotlib", '".[plot]"')


@pytest.mark.parametrize("name", ["notes.csv", "notes.csv.gz"])
def test_text_after_a_closing_quote_is_kept(geyser, folder, name):
    notes = {'"Big" one': '"Big" one', '5" pipe': '5" pipe', '"a, ""b"""': 'a, "b"', "c": "c"}
    text = "note,eruptions,waiting\n" + "".join(f"{note},3.6,79\n" for note in notes)
    content = gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
    (folder / name).write_bytes(content)
    assert [row[0] for row in run("predict", geyser, name).rows()[1:]] == list(notes.values())
    assert (folder / name).read_bytes() == content


def test_parquet_keeps_its_names_zones_and_durations(geyser):
    frame = pd.read_csv(FAITHFUL).assign(X=1, x=2)
    frame["when"] = pd.date_range("2020-01-01", periods=len(frame), tz="Europe/Paris")
    frame["since"] = frame["when"] - frame["when"][0]
    frame.to_parquet("in.parquet")
    assert run("predict", geyser, "in.parquet", "-o", "out.parquet").status == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").iloc[:, :-1], frame)
    assert run("predict", geyser, "in.parquet").rows()[0][:-1] == list(frame)


def test_a_model_of_unnamed_columns_takes_named_ones_by_position(geyser):
    np.save("plain.npy", pd.read_csv(FAITHFUL).to_numpy())
    assert fit("plain.npy", "--save", "m").status == 0
    assert run("predict", "m", FAITHFUL).rows() == run("predict", geyser, FAITHFUL).rows()


def test_a_model_is_not_saved_over_another_table(folder):
    before = (folder / "table.csv").read_bytes()
    assert fit(FAITHFUL, "--save", "table.csv").refuses("--save", ".csv")
    assert (folder / "table.csv").read_bytes() == before


def test_the_meaning_of_a_censoring_column_is_told():
    outcome = fit("table.csv", "--columns", "size", "--censored", "lost")
    assert f"above the given one in {TABLE['lost'].sum()} rows, and below it in 0" in outcome.err


def test_a_warning_of_ties_names_no_attribute():
    pd.DataFrame({"a": KIND, "b": KIND, "c": TABLE["lost"]}).to_csv("tied.csv", index=False)
    outcome = fit("tied.csv")
    assert "tied values" in outcome.err
    assert "degenerate_" not in outcome.err


def test_an_imputed_duration_is_a_duration():
    frame = pd.DataFrame({"wait": pd.to_timedelta([1, 5, None, 3], unit="s")})
    frame.to_parquet("in.parquet")
    assert fit("in.parquet", "--save", "m", k=1).status == 0
    assert run("predict", "m", "in.parquet", "--impute", "-o", "out.parquet").status == 0
    assert pd.read_parquet("out.parquet")["wait"][2] == pd.Timedelta(3, "s")
