import numpy as np
import pandas as pd
import pytest
from support import assert_close, normal

import toolkit as tk
from toolkit import data

CLEAN = "Größe,count,kind\n1.5,1200,a b\n-0.25,3,é\n1234.5,0,a b\n"


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3x"],
        ["1,5", "?", "about 2"],
        ["1.5", "2.5", "3,5"],
        ["$1", "2", "¥3"],
        ["1%", "0", "3"],
    ],
)
def test_a_slip_among_numbers_is_named_unless_the_column_is_meant_as_text(read, cells):
    content = "a;b\n" + "".join(f"{cell};x\n" for cell in cells)
    table, message = read(content), f"line 4, column 'a': '{cells[2]}' is not a number like"
    with pytest.warns(UserWarning, match=message):
        data.Encoder().fit(table)
    with pytest.warns(UserWarning, match=message):
        data.Labels().fit(table["a"])
    with pytest.raises(ValueError, match=message):
        data.Encoder().fit(pd.DataFrame({"a": [1, 2]})).encode(table)
    for meant in (read(content, text="A").drop(columns="b").dropna(), table.astype("category")):
        assert data.Encoder().fit(meant).columns["a"] == sorted(cells)


@pytest.mark.parametrize("cells", [["(5)", "(7.5)", "1"], ["5-", "7-", "1"], ["\uff15", "\uff17"]])
def test_numbers_in_a_notation_that_is_not_read_are_named(read, cells):
    with pytest.warns(UserWarning, match="line 2, column 'a': .* is not a number"):
        data.Encoder().fit(read("a\n" + "\n".join(cells)))


@pytest.mark.parametrize("cells", [["low", "high", "3"], ["007", "12", "013"]])
def test_words_and_codes_are_no_slip(cells):
    assert data.Encoder().fit(pd.DataFrame({"a": cells})).columns["a"] == sorted(cells)


def test_a_slip_is_named_where_it_makes_too_many_categories(read):
    table = read("a\n" + "".join(f"{i}\n" for i in range(50)) + "5o\n")
    with pytest.raises(ValueError, match=r"51 different texts.*line 52, column 'a': '5o' is not"):
        data.Encoder().fit(table)


@pytest.mark.parametrize("cell", ["", "NA", "nan", "?", "-"])
def test_a_missing_cell_is_refused_or_filled_on_request(read, cell):
    table = read(f"a,b\n1,x\n{cell},y\n3,\n")
    with pytest.raises(ValueError, match="line 3, column 'a' is missing"):
        data.Encoder().fit(table)
    with pytest.raises(ValueError, match="line 4, column 'b' is missing"):
        data.Labels().fit(table["b"])
    encoded = data.Encoder(fill=True).fit(table).encode(table)
    assert encoded.tolist() == [[1, 1, 0], [2, 0, 1], [3, 0, 0]]


def test_encoders_are_saved_and_refuse_what_they_have_not_seen(read, tmp_path):
    table = read(CLEAN)
    parts = {"columns": data.Encoder().fit(table), "labels": data.Labels().fit(table["kind"])}
    tk.save(tmp_path / "saved", parts)
    tk.load(
        tmp_path / "saved",
        {"columns": (encoder := data.Encoder()), "labels": (labels := data.Labels())},
    )
    assert encoder.encode(read("KIND,x,count,größe\né,0,2,1\n")).tolist() == [[1, 2, 0, 1]]
    assert labels.decode(labels.encode(["é", "a b"])) == ["é", "a b"]
    with pytest.raises(ValueError, match="line 2, column 'kind': 'z' is none of 'a b', 'é'"):
        encoder.encode(read("kind,count,Größe\nz,2,1\n"))
    with pytest.raises(ValueError, match="line 2, column 'count': 'two' is no finite number"):
        encoder.encode(read("kind,count,Größe\né,two,1\n"))


def test_identifiers_are_not_taken_for_categories():
    with pytest.raises(ValueError, match="'id' has 50 different texts"):
        data.Encoder().fit(pd.DataFrame({"id": [f"row {i}" for i in range(50)]}))


def test_standardisation_is_exact_in_pieces_and_part_of_the_state(monkeypatch):
    monkeypatch.setattr(data.encoding, "ELEMENTS_AT_A_TIME", 50)
    x = normal(41, 3, 2, dtype="float64") * [[1], [50], [0]] + [[1e4], [0], [0.1]]
    layer = data.Standardize(3).fit(x)
    expected = {"mean": x.mean(axis=(0, 2)), "std": [*x.std(axis=(0, 2))[:2], 1]}
    assert_close(layer.state_dict(), expected, 1e-7)
    assert_close(layer.inverse(layer.forward(x)), x)
    with pytest.raises(ValueError, match="no NaN"):
        layer.fit(np.full((2, 3), np.nan))
