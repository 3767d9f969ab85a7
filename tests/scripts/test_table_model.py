import re
import shlex

import numpy as np
import pandas as pd
import pytest
import train
from support import ROOT


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"size": rng.normal(500, 90, 300).round(1), "shop": rng.choice([*"xy"], 300)}
    )
    table["price"] = 1e4 + 20 * table["size"] + 3000 * (table["shop"] == "x")
    table["Kind"] = np.where(table["size"] > 500, "=big", "small")
    table.to_csv("t.csv", sep=";", decimal=",", index=False)
    table[["shop", "size"]].to_csv("new.csv", index=False)
    return table


def learn_and_predict(*options):
    train.main(["--data", "t.csv", *options])
    train.main(["--predict", "new.csv"])
    return pd.read_csv("trained/predictions.csv")


def test_a_classifier(table, tmp_path):
    predicted = learn_and_predict("--target", "kind", "--ignore", "price")["predicted Kind"]
    assert np.mean(predicted == table["Kind"].replace("=big", "'=big")) > 0.95
    assert (tmp_path / "trained/learning-curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_regressor(table):
    predicted = learn_and_predict("--target", "price", "--ignore", "kind")["predicted price"]
    assert abs(predicted - table["price"]).mean() < 0.1 * table["price"].std()


def test_missing_cells_need_a_decision(table, capsys):
    table.loc[3, "size"] = np.nan
    table.to_csv("t.csv", index=False)
    options = ["--data", "t.csv", "--target", "kind", "--epochs", "1"]
    with pytest.raises(SystemExit, match=r"line 5, column 'size' is missing.*--missing drop"):
        train.main(options)
    for policy, rows in (("drop", 299), ("fill", 300)):
        train.main([*options, "--missing", policy])
        out = capsys.readouterr().out
        assert f"{rows} rows, 3 columns" in out
        assert ("missing cells (see --na): line 5\n" in out) == (policy == "drop")
    train.main(["--predict", "t.csv", "--missing", "drop"])
    assert "missing cells (see --na): line 5\n" in capsys.readouterr().out


def test_the_manuals_commands(table, tmp_path):
    table.assign(id=[f"house {i}" for i in table.index]).to_csv("houses.csv", index=False)
    table.to_csv("new-houses.csv", index=False)
    table[["size", "price", "size", "price", "Kind"]].to_csv("iris.data", index=False, header=False)
    commands = re.findall(r"(?m)^scripts/run (.*?) +# (.*)", (ROOT / "docs/data.md").read_text())
    assert len(commands) == 3
    for options, comment in commands:
        train.main([*shlex.split(options), "--epochs", "1"])
        assert all((tmp_path / name).exists() for name in re.findall(r"trained/[^,]+", comment))


def test_a_file_without_a_header(table):
    table[["size", "shop", "Kind"]].to_csv("t.csv", index=False, header=False)
    table[["size", "shop"]].to_csv("new.csv", index=False, header=False)
    options = ["--data", "t.csv", "--target", "column3", "--epochs", "1"]
    with pytest.raises(SystemExit, match=r"line 1 .*pass --no-header.*--header 1"):
        train.main(options)
    train.main([*options, "--no-header"])
    train.main(["--predict", "new.csv", "--no-header"])
    assert pd.read_csv("trained/predictions.csv")["line"].tolist() == list(range(1, 301))


@pytest.mark.filterwarnings("default::UserWarning")
@pytest.mark.parametrize("target", ["price", "kind"])
def test_a_slip_among_numbers_is_named(table, capsys, target):
    table["price"] = [*table["price"][:-1], "12k"]
    table.to_csv("t.csv", index=False)
    with pytest.raises(SystemExit) as stop:
        train.main(["--data", "t.csv", "--target", target])
    assert "line 301, column 'price': '12k' is not" in f"{stop.value}{capsys.readouterr().err}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "t.csv", "--target", "cost"], "no column 'cost'.*'price'"),
        (["--data", "t.csv", "--target", "shop", "--task", "regress"], "holds text"),
        (["--data", "nowhere.csv", "--target", "x"], "nowhere.csv"),
        (["--predict", "new.csv"], "train first"),
    ],
)
def test_mistakes_end_in_a_message(table, options, message):
    with pytest.raises(SystemExit, match=message):
        train.main(options)
