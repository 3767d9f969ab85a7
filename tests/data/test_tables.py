import gzip

import numpy as np
import pandas as pd
import pytest
from support import assert_close, normal

import toolkit as tk
from toolkit import data

CLEAN = "Größe,count,kind\n1.5,1200,a b\n-0.25,3,é\n1234.5,0,a b\n"
EXPECTED = {"Größe": [1.5, -0.25, 1234.5], "count": [1200, 3, 0], "kind": ["a b", "é", "a b"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return data.read_table(tmp_path / "table", **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1200", "1.200").replace("1234", "1.234"),
        GERMAN.replace("1234", "1\N{NO-BREAK SPACE}234").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("1234.5", '"1,234.50 €"').replace("1200", '"1,200"'),
        *(CLEAN.replace(",", sep) for sep in ("\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,,\n")),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32")),
        *(f"{title}\n{GERMAN}" for title in ("sep=;", "Sales, 2024\n", "Sales;;\nBy:;me;\n;;")),
        f"# made by a, b, c\n{CLEAN}",
        f"Sales, by shop, and kind\n\n{CLEAN}",
        CLEAN.replace("\n-", "\nGröße,count,kind\n-"),
        pd.DataFrame(EXPECTED).to_csv(),
        pd.DataFrame(EXPECTED).to_csv(sep=" ", index=False),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_a_table_is_read_however_it_was_saved(read, content):
    assert read(content).to_dict("list") == EXPECTED


def test_a_sheet_is_read_below_its_title(tmp_path):
    pd.DataFrame(EXPECTED).to_excel(tmp_path / "table.xlsx", startrow=2, startcol=1, index=False)
    table = data.read_table(tmp_path / "table.xlsx")
    assert (table.to_dict("list"), list(table.index)) == (EXPECTED, [4, 5, 6])


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("a;b\n1.234;x\n", "line 2, column 'a': '1.234' may have", {"decimal": ","}),
        ('a,b\n"1,234",x\n', "'1,234' may have", {"decimal": "."}),
        ("a,b\n1,x\n2,y\n3x,z\n", "line 4, column 'a': '3x' is not a number", {"text": ["A"]}),
        ("a;b\n1.5;x\n2,5;y\n", "is not a number like the others", {"text": ["a"]}),
        ("a,2024\n1,5\n", "line 1 should name the columns", {"header": 1}),
        (b"a,b\n\x81,1\n", "give its encoding", {"encoding": "cp437"}),
        ("5.1,3.5,x\n4.9,3,y\n", "line 1 should name the columns", None),
        ("a,b\n1,2\n1,2\n1,5,2\n1,2\n", "line 4 has '2' in column 3", None),
        ('a,b\n1,"x\n2,y\n', "line 2 has a stray quotation mark", None),
        ('a,b\n1,"x\n2,"y\n3,z\n', "line 2 has a stray quotation mark", None),
        ('a,b\n1.234,"1,2"\n', "'1.234' may have", {"text": "b"}),
        ("a;b\n1.5;9,580\n", "'9,580' may have", {"decimal": ",", "text": "a"}),
        ("Houses, Bonn\na,b\n1,2\n3,4\n", "lines 1 and 2 both look like", {"header": 2}),
        ("a,,c\nx,y,z\nx,u,v\n", "line 2 should name the columns", None),
        ("a,b\n5%,x\n7,y\n", "'7' lacks the %", {"text": "a"}),
        ("a,a\n1,2\n", "'a' more than once", None),
        ("a,b\n", "no rows", None),
        ("\n", "empty", None),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, content, message, remedy):
    with pytest.raises(ValueError, match=f"cannot read .*table: .*{message}"):
        read(content)
    assert remedy is None or read(content, **remedy).shape[1] == 2


def test_a_sheets_numbers_need_no_decimal_mark_and_its_errors_are_missing(tmp_path):
    columns = {"a": [1.234, 2.125], "b": ["1,5", "#DIV/0!"]}
    pd.DataFrame(columns).to_excel(tmp_path / "table.xlsx", index=False)
    np.testing.assert_array_equal(
        data.read_table(tmp_path / "table.xlsx"), [[1.234, 1.5], [2.125, np.nan]]
    )


@pytest.mark.parametrize("last", ["Total,1,", ",66,"])
def test_a_row_of_totals_is_left_out(read, last):
    with pytest.warns(UserWarning, match="line 14 is a row of totals"):
        assert len(read("k,a,b\n" + "".join(f"x,{i},1\n" for i in range(12)) + last)) == 12


def test_single_columns_and_percentages(read):
    assert read("city\nNew York\nSan Diego\nRome\n")["city"].tolist()[0] == "New York"
    assert read("x\n1,5%\n0\n-999\n", decimal=",", missing="-999")["x"].tolist()[:2] == [0.015, 0]


def test_columns_are_found_in_any_letter_case(read):
    assert data.column(read(CLEAN), " KIND").name == "kind"
    with pytest.raises(ValueError, match=r"no column 'sort'.*'kind'"):
        data.column(read(CLEAN), "sort")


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


def test_written_labels_stay_text_and_read_back(tmp_path):
    risky = ["=1+1", "+x", "-x", "@x", "007", "1-2", "1e5", "SEPT2", "TRUE", "'=x"]
    labels = [*risky, 'é,"', "'x", "B12"]
    data.write_csv(tmp_path / "out", {"=label": labels, "n": range(-len(labels), 0)})
    raw = pd.read_csv(tmp_path / "out")
    assert raw["'=label"].tolist() == [f"'{x}" for x in risky] + labels[len(risky) :]
    assert raw["n"][0] == -len(labels)
    assert data.read_table(tmp_path / "out")["=label"].tolist() == labels


def test_standardisation_is_exact_in_pieces_and_part_of_the_state(monkeypatch):
    monkeypatch.setattr(data.encoding, "ELEMENTS_AT_A_TIME", 50)
    x = normal(41, 3, 2, dtype="float64") * [[1], [50], [0]] + [[1e4], [0], [0.1]]
    layer = data.Standardize(3).fit(x)
    expected = {"mean": x.mean(axis=(0, 2)), "std": [*x.std(axis=(0, 2))[:2], 1]}
    assert_close(layer.state_dict(), expected, 1e-7)
    assert_close(layer.inverse(layer.forward(x)), x)
    with pytest.raises(ValueError, match="no NaN"):
        layer.fit(np.full((2, 3), np.nan))
