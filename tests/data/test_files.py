"""Files as people save them give the clean file's paths, or a message that names the place."""

import gzip
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from sigcli import InputError, Recorded
from sigcli.core.noise import Stream
from sigcli.data.formats import _duckdb
from sigcli.data.paths import read_paths
from sigcli.data.schema import Dialect
from sigcli.data.spelling import number
from tests import oracles
from tests.helpers import assert_close, gbm_paths, solve

PATHS = gbm_paths(30, 4).round(4)
WIDE = pd.DataFrame(PATHS)
LONG = pd.DataFrame(
    {
        "path": np.repeat(range(30), 5),
        "time": np.tile(np.linspace(0, 1, 5), 30),
        "price": PATHS.ravel(),
    }
)
CLEAN = LONG.to_csv(index=False)
DAYS = pd.Series(np.tile(pd.date_range("2026-01-29", periods=5), 30))
EUROPEAN = {"sep": ";", "decimal": ",", "index": False}

FORMS = {
    "long": CLEAN,
    "long with the index": LONG.to_csv(),
    "semicolons and decimal commas": LONG.to_csv(**EUROPEAN),
    "quoted decimal commas": LONG.to_csv(index=False, decimal=","),
    "tabs": LONG.to_csv(index=False, sep="\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Simulated paths, run 3\n\n" + CLEAN,
    "padded title": "Paths;;\n;;\n" + LONG.to_csv(**EUROPEAN),
    "plain title and semicolons": "Paths of 2026\n" + LONG.to_csv(**EUROPEAN),
    "mixed line ends": CLEAN.replace("\n1,", "\r\n1,"),
    "a column of remarks": LONG.assign(ticker="ABC", notes="").to_csv(index=False),
    "empty rows": CLEAN.replace("\n1,", "\n\n,,\n1,") + "\n,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "other case and order": LONG[["price", "path", "time"]].rename(columns=str.upper).to_csv(index=False),
    "rows out of order": LONG.sample(frac=1, random_state=0).to_csv(index=False),
    "named paths": LONG.assign(path="run " + LONG.path.astype(str)).to_csv(index=False),
    "step numbers": LONG.assign(time=np.tile(range(8, 13), 30)).to_csv(index=False),
    "dates": LONG.assign(time=DAYS)[::-1].to_csv(index=False),
    "day first": LONG.assign(time=DAYS.dt.strftime("%d/%m/%Y"))[::-1].to_csv(index=False),
    "month first": LONG.assign(time=DAYS.dt.strftime("%m/%d/%Y"))[::-1].to_csv(index=False),
    **{
        f"dates as {form}": LONG.assign(time=DAYS.dt.strftime(form))[::-1].to_csv(index=False)
        for form in ("%d-%b-%y", "%m/%d/%y", "%Y%m%d", "%m/%d/%Y %I:%M:%S %p", "%a %b %d %Y", "%d.%m.%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%S+05:30")
    },
    "months": LONG.assign(time=np.tile(["2026-11", "2026-12", "2027-01", "2027-02", "2027-03"], 30)).to_csv(index=False),
    "a spreadsheet's days": LONG.assign(time=np.tile([46352, 46353, 46356, 46357, 46358], 30)).rename(columns={"time": "Date"}).to_csv(index=False),
    "dates under another header": LONG.assign(time=DAYS).rename(columns={"time": "Tag"})[::-1].to_csv(index=False),
    "each path on its own dates": LONG.assign(time=pd.bdate_range("2026-01-05", periods=150))[::-1].to_csv(index=False),
    "dollars": LONG.assign(price=LONG.price.map("${:,.4f}".format)).to_csv(index=False),
    "saved twice": LONG.reset_index(names="Unnamed: 0").to_csv(),
    "from R's write.table": LONG.set_axis(range(1, 151)).to_csv(sep=" ", index_label=False),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "wide with the newest first": WIDE.set_axis(DAYS[:5].dt.strftime("%m/%d/%Y"), axis=1).iloc[:, ::-1].to_csv(),
    "wide with the last step first": WIDE.iloc[:, ::-1].to_csv(index=False),
    "wide with dates as numbers": WIDE.set_axis(DAYS[:5].dt.strftime("%Y%m%d"), axis=1).to_csv(index=False),
    "wide with a spot and remarks": WIDE.set_axis(["Spot", "Day 1", "Day 2", "Day 3", "Day 4"], axis=1).assign(Notes="ok").to_csv(index=False),
    "wide saved twice": WIDE.reset_index(names="Unnamed: 0").to_csv(),
    "wide": WIDE.to_csv(index=False, header=False),
    "wide from numpy": "".join(",".join(f"{x:.18e}" for x in row) + "\n" for row in PATHS),
    "wide with spaces": WIDE.to_csv(index=False, header=False, sep=" "),
    "long from numpy": "# " + CLEAN,
    "wide with numbered columns": WIDE.to_csv(index=False),
    "wide with numbered paths": WIDE.set_axis(range(1001, 1031)).to_csv(header=False),
    "wide with the index": WIDE.to_csv(),
    "wide with a path column": WIDE.rename_axis("Path").to_csv(),
    "wide with times": WIDE.set_axis(np.linspace(0, 1, 5), axis=1).to_csv(index=False),
    "wide with names out of order": WIDE.add_prefix("t").iloc[:, ::-1].to_csv(index=False),
    "wide with semicolons": WIDE.to_csv(header=False, **EUROPEAN),
    "wide with times and semicolons": WIDE.set_axis(["0", "0,25", "0,5", "0,75", "1"], axis=1).to_csv(**EUROPEAN),
    "wide with a title": "Paths, 2026\n" + WIDE.add_prefix("t").to_csv(index=False),
    "wide with a title and no header": "Paths\n" + WIDE.to_csv(index=False, header=False),
}  # fmt: skip


def dealt(file, horizon=None, **keys):
    """All of the file's paths, in the order in which they are dealt out."""
    model = Recorded(file=file, **keys)
    model.check(sigcli.Grid(horizon or model.horizon or 1, model.steps))
    return model.read(0, model.size).numpy()


@pytest.fixture
def expected(tmp_path):
    np.save(tmp_path / "paths.npy", PATHS)
    return dealt(tmp_path / "paths.npy")


@pytest.mark.parametrize("form", FORMS)
def test_csv_forms(tmp_path, expected, form):
    file = tmp_path / "paths [1]*.csv"
    file.write_bytes(FORMS[form].encode())
    np.testing.assert_array_equal(dealt(file), expected)


@pytest.mark.parametrize(
    "frame",
    [LONG[::-1], LONG.assign(path="run " + LONG.path.astype(str), time=DAYS), WIDE.add_prefix("t")],
    ids=["long", "names and dates", "wide"],
)
def test_parquet(tmp_path, expected, frame):
    file = tmp_path / "vol=0.2" / "paths.parquet"
    file.parent.mkdir()
    pytest.importorskip("duckdb").from_df(frame.reset_index(drop=True)).write_parquet(str(file))
    np.testing.assert_array_equal(dealt(file), expected)


def test_a_packed_file_in_a_folder_that_names_a_parameter(tmp_path, expected):
    file = tmp_path / "vol=0.2" / "paths.csv.gz"
    file.parent.mkdir()
    WIDE.to_csv(file, index=False, header=False)
    np.testing.assert_array_equal(dealt(file), expected)


def test_a_dataframe_is_read_as_its_file_is():
    frame = LONG.set_axis(["Sim", "Day", "Close"], axis=1).set_index(["Sim", "Day"])
    found = read_paths(frame, Dialect({"path": "sim", "time": "day"}))
    np.testing.assert_array_equal(found.values[..., 0], PATHS.astype(np.float32))


def test_a_file_of_very_many_columns(tmp_path):
    np.savetxt(tmp_path / "wide.csv", gbm_paths(20, 2000), delimiter=",")
    assert Recorded(file=tmp_path / "wide.csv").steps == 2000


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1)])
def test_a_file_of_many_parts(tmp_path, monkeypatch, expected, rows):
    monkeypatch.setattr("sigcli.data.formats.PART_ROWS", 7)
    LONG.assign(path="run " + LONG.path.astype(str))[rows].to_csv(tmp_path / "paths.csv")
    np.testing.assert_array_equal(dealt(tmp_path / "paths.csv"), expected)


@pytest.mark.parametrize(
    "times",
    [
        LONG.time,
        pd.Timestamp("2026-01-05") + pd.to_timedelta(7 * LONG.time.rank(method="dense"), "D"),
    ],
    ids=["numbers", "dates"],
)
def test_shuffled_rows_are_numbered_alike_in_every_part(tmp_path, monkeypatch, times):
    frame = LONG.assign(path=LONG.path * 2**33 - 7, time=times).sample(frac=1, random_state=0)
    expected = [rows.sort_values("time").price for _, rows in frame.groupby("path", sort=False)]
    monkeypatch.setattr("sigcli.data.formats.PART_ROWS", 7)
    frame.to_csv(file := tmp_path / "shuffled.csv")
    np.testing.assert_array_equal(read_paths(file, Dialect()).values[..., 0], np.float32(expected))


def test_parts_of_other_types_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("sigcli.data.formats.PART_ROWS", 2)
    monkeypatch.setattr("sigcli.data.formats.HELD_BYTES", 1)
    (file := tmp_path / "mixed.csv").write_text(
        "path,time,price\n7,0,1\n8,0,1\n\n\nx,0,1\n7,0.5,$2\n8,0.5,3\nx,0.5,4\n"
    )
    assert read_paths(file, Dialect()).values[..., 0].tolist() == [[1, 2], [1, 3], [1, 4]]


def test_a_decimal_comma_that_comes_late(tmp_path):
    paths = gbm_paths(60, 2).round(3)
    frame = pd.DataFrame({"path": np.tile(range(60), 3), "time": np.repeat(range(3), 60)})
    frame["price"] = [f"{price:g}".replace(".", ",") for price in paths.T.ravel()]
    frame.to_csv(tmp_path / "late.csv", sep=";", index=False)
    found = read_paths(tmp_path / "late.csv", Dialect()).values[..., 0]
    np.testing.assert_array_equal(found, paths.astype(np.float32))


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("$1,234.50", ".", 1234.5), ("1.234,50 €", ",", 1234.5), ("1\u202f234,5", ",", 1234.5),
        ("CHF 1'234.50", ".", 1234.5), ("1,23,456.5", ".", 123456.5), ("($12.50)", ".", -12.5),
        ("-$12.50", ".", -12.5), ("12.5-", ".", -12.5), ("−1,5e2", ",", -150), (".5", None, 0.5),
        ("1,234", None, np.nan), ("12,34.5", ".", np.nan), ("1.5", ",", np.nan), ("5%", ".", np.nan),
        ("(12", ".", np.nan), ("2026-11", ".", np.nan), ("1.2.2026", ",", np.nan), (True, ".", np.nan),
    ],
)  # fmt: skip
def test_spellings_of_a_number(cell, mark, value):
    np.testing.assert_equal(number(cell, mark), value)


def test_an_interrupted_query_is_an_interruption():
    pytest.importorskip("duckdb")
    with pytest.raises(KeyboardInterrupt), _duckdb(Path("paths.parquet")):
        raise RuntimeError("Query interrupted")


def test_an_interruption_while_a_packed_file_is_read(tmp_path, monkeypatch):
    pd.DataFrame(gbm_paths(5000, 10)).to_csv(tmp_path / "paths.csv.gz")
    read = gzip.GzipFile.read

    def interrupted(file, size):
        if file.tell() > 500_000:
            signal.default_int_handler(signal.SIGINT, None)
        return read(file, size)

    monkeypatch.setattr(gzip.GzipFile, "read", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read_paths(tmp_path / "paths.csv.gz", Dialect())


def test_several_channels(tmp_path):
    np.save(tmp_path / "two.npy", np.stack([PATHS, 1 / PATHS], axis=2))
    LONG.assign(Inverse=1 / LONG.price).iloc[:, ::-1].to_csv(tmp_path / "two.csv", index=False)
    assert Recorded(file=tmp_path / "two.csv").channel_names == ("price", "inverse")
    np.testing.assert_array_equal(dealt(tmp_path / "two.csv"), dealt(tmp_path / "two.npy"))


def with_line(number, text):
    lines = CLEAN.splitlines()
    lines[number - 1 : number] = [text] if text is not None else []
    return "\n".join(lines)


FAULTS = [
    (with_line(9, "1,0.5,"), r"row 9, column 3 \(price\): is empty"),
    ("Title\n\n" + with_line(9, "1,0.5,n/a"), r"row 11, column 3 \(price\): 'n/a' is not a finite"),
    (with_line(2, "0,0.0,abc"), r"row 2, column 3 \(price\): 'abc'"),
    (with_line(9, "1,0.5,inf"), "row 9, column 3"),
    (with_line(9, "1,soon,99"), r"row 9, column 2 \(time\): 'soon'"),
    (with_line(9, ",0.5,99"), r"row 9, column 1 \(path\): is empty"),
    (with_line(9, "1,0.25,99"), r"row [89], column 2 \(time\): '0.25' is the second row"),
    (CLEAN + "1,0.25,99\n", r"row 152, column 2 \(time\): '0.25' is the second row"),
    (with_line(9, None), r"row 7, column 1 \(path\): '1' starts a path of 4 rows"),
    (with_line(11, "1,2,99"), r"row 11, column 2 \(time\): '2' is not one equal step"),
    (LONG.assign(time=LONG.time * 2).to_csv(index=False), "span 2 years; set horizon=2"),
    (LONG.assign(time=np.tile(["01/02/2026", "02/01/2026", "03/03/2026", "04/04/2026", "05/05/2026"], 30)).to_csv(index=False), "day/month or month/day"),
    (LONG.assign(time=np.tile(range(5), 30), price="1,234").to_csv(index=False), "'1,234' could have a decimal comma"),
    (LONG.drop(columns="path").to_csv(index=False), "needs the columns path, time and price"),
    (FORMS["wide"] + "100,101\n", "row 31, column 3: is empty"),
    ("100,x,101,102,103\n" + FORMS["wide"], "row 1, column 2: 'x'"),
    ("100,101\n" + FORMS["wide"], "row 1, column 3: is empty"),
    (CLEAN + "30,0,100,7,8\n", "row 152"),
    (FORMS["wide with numbered columns"] + "1,2,3,4,5,6\n" * 2, "row 32, column 6: '6' has no header"),
    (WIDE.add_prefix("t").assign(t2="").to_csv(index=False), r"row 2, column 3 \(t2\): is empty"),
    (LONG.set_axis(["sim", "day", "close"], axis=1).to_csv(index=False), "model.columns={path:sim,time:day,price:close}'; its columns are sim, day, close"),
    (LONG.to_csv(index=False, header=False), "model.columns={path:1,time:2,price:3}"),
    (LONG.assign(row=range(150)).to_csv(index=False), r"column 4 \(row\): numbers the rows"),
    (LONG.rename(columns={"price": "bid"}).assign(ask=LONG.price + 1).to_csv(index=False), "needs a column named price"),
    (LONG.assign(time=np.tile(range(46352, 46357), 30)).to_csv(index=False), "'46352' could be a date or a count"),
    (LONG.assign(time=np.tile(["2026-01-05", "2026-01-06", "2026-01-07", "2026-02-05", "2026-02-06"], 30)).to_csv(index=False), r"row 5, column 2 \(time\): '2026-02-05' is not one equal step"),
    (LONG.assign(time=np.tile(range(5), 30), price="1.234").to_csv(index=False, sep=";"), "'1.234' could have a decimal comma"),
    (WIDE.to_csv() + "Average,100,101,102,103,104\n", "row 32, column 1: 'Average' heads a summary"),
    (pd.concat([WIDE, WIDE.sum().to_frame().T]).to_csv(index=False), "last row is the total"),
    (WIDE.assign(Total=WIDE.sum(axis=1)).to_csv(), r"column 7 \(Total\): the header is neither"),
    (WIDE.set_axis(["0M", "1M", "2M", "3M", "6M"], axis=1).to_csv(), r"\(6M\): the header is not one equal step"),
    (WIDE.iloc[:, ::-1].to_csv(index=False, header=False), "as if time ran backwards"),
    (CLEAN.replace("\n29,1.0,", "\n29,1.0,1,"), "Expected 3 fields in row 151"),
    ("", "no rows"),
    ("path,time,price\n", "no rows"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        dealt(tmp_path / "bad.csv", horizon=1)
    assert "bad.csv" in str(error.value)


def test_bad_binary_files(tmp_path):
    pytest.importorskip("duckdb")
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-16")
    (tmp_path / "cut.csv.gz").write_bytes(b"\x1f\x8b")
    gap = PATHS.copy()
    gap[3, 2] = np.nan
    np.save(tmp_path / "gap.npy", gap)
    np.save(tmp_path / "turned.npy", gbm_paths(30, 50).T)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "gap.npy").read_bytes()[:200])
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    for name, message in {
        "gap.npy": "row 4, column 3",
        "turned.npy": "transpose it",
        "objects.npy": "not a whole .npy",
        "cut.npy": "not a whole .npy",
        "cut.parquet": "cannot be read",
        "wide.csv": "save it as CSV in UTF-8",
        "cut.csv.gz": "cannot be read",
        "absent.csv": "no such file",
    }.items():
        with pytest.raises(InputError, match=message):
            dealt(tmp_path / name)


def test_paths_made_elsewhere_give_the_right_bound_and_are_never_shared(tmp_path, device):
    np.save(tmp_path / "gbm.npy", gbm_paths(100_000, 12, horizon=2))
    payoff = sigcli.Put(exercise_dates=6)
    result, rule = solve(
        Recorded(file=tmp_path / "gbm.npy"), payoff, sigcli.Primal(), device, horizon=2
    )
    assert_close(result.estimates["lower"], oracles.bermudan(sigcli.GBM(), payoff, 2).NPV())
    seen = [
        tuple(path)
        for stream in (Stream.TRAIN, Stream.VALIDATION, Stream.TEST)
        for batch in rule.rule.setup.sampler.batches(stream)
        for path in batch.channels[-3:, 0].T.tolist()
    ]
    assert len(seen) == len(set(seen)) == 100_000


def test_recorded_paths_through_the_command(cli):
    Path("paths.csv").write_text(CLEAN)
    recorded = "run model=recorded model.file=paths.csv plots=false"
    assert "innovations" in cli(f"{recorded} solver=dual payoff.exercise_dates=4", status=2).err
    assert (
        "at most the model's 30 paths"
        in cli(f"{recorded} payoff=execution paths.test=20", status=2).err
    )
    cli(f"{recorded} solver=linear_control payoff=execution hydra.run.dir=fit")
    cli("evaluate fit plots=false hydra.run.dir=again")
    assert sigcli.Result.load(Path("again")).estimates == sigcli.Result.load(Path("fit")).estimates
    np.save("new.npy", gbm_paths(25, 4, seed=1))
    assert "21 test" in cli("evaluate fit model.file=new.npy plots=false").out
    Path("paths.csv").unlink()
    assert len(sigcli.load("fit")(PATHS[0])) == 5
