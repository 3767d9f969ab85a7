import csv
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from toolkit import data

CLEAN = "Größe,count,kind\n1.5,1200,a b\n-0.25,3,é\n1234.5,0,a b\n"
EXPECTED = {"Größe": [1.5, -0.25, 1234.5], "count": [1200, 3, 0], "kind": ["a b", "é", "a b"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1200", "1.200").replace("1234", "1.234"),
        GERMAN.replace("1234", "1\N{NO-BREAK SPACE}234").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("1234.5", '"1,234.50 €"').replace("1200", '"1,200"'),
        *(CLEAN.replace(",", sep) for sep in ("\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n  \n")),
        CLEAN + "\x1a",
        f"sep=;\n{GERMAN}",
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        pd.DataFrame(EXPECTED).to_csv(),
        pd.DataFrame(EXPECTED).to_csv(sep=" ", index=False),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_a_table_is_read_however_it_was_saved(read, content):
    assert read(content).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("a;b\n1.234;x\n", "line 2, column 'a': '1.234' may have", {"decimal": ","}),
        ('a,b\n"1,234",x\n', "'1,234' may have", {"decimal": "."}),
        (b"a,b\n\x81,1\n", "give its encoding", {"encoding": "cp437"}),
        ("a,b\n1,2\n1,2\n1,5,2\n1,2\n", "line 4 has '2' in column 3", None),
        ('a,b\n1,"x\n2,y\n', "line 2 has a stray quotation mark", None),
        ('a,b\n1,"x\n2,"y\n3,z\n', "line 2 has a stray quotation mark", None),
        ('a,b\n1.234,"1,2"\n', "'1.234' may have", {"text": "b"}),
        ("a;b\n1.5;9,580\n", "'9,580' may have", {"decimal": ",", "text": "a"}),
        ("Houses, Bonn\na,b\n1,2\n3,4\n", "lines 1 and 2 both look like", {"header": 2}),
        ("a,b\n" + "x,1\n" * 99 + "y\0,2\n", "line 101 has a NUL", None),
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


def test_single_columns_and_percentages(read):
    assert read("city\nNew York\nSan Diego\nRome\n")["city"].tolist()[0] == "New York"
    assert read("x\n1,5%\n0\n-999\n", decimal=",", missing="-999")["x"].tolist()[:2] == [0.015, 0]


def test_columns_are_found_in_any_letter_case(read):
    assert data.column(read(CLEAN), " KIND").name == "kind"
    with pytest.raises(ValueError, match=r"no column 'sort'.*'kind'"):
        data.column(read(CLEAN), "sort")


def test_written_labels_stay_text_and_read_back(tmp_path):
    risky = ["=1+1", "+x", "-x", "@x", "007", "1-2", "1e5", "SEPT2", "TRUE", "'=x", "(5)"]
    labels = [*risky, 'é,"', "'x", "B12", "84 (1999)", "'84 (1999)"]
    data.write_csv(tmp_path / "out", {"=label": labels, "n": range(-len(labels), 0)})
    raw = pd.read_csv(tmp_path / "out")
    assert raw["'=label"].tolist() == [f"'{x}" for x in risky] + labels[len(risky) :]
    assert raw["n"][0] == -len(labels)
    assert data.read_table(tmp_path / "out")["=label"].tolist() == labels


@pytest.mark.parametrize(
    "cells",
    [
        ["1234567890123456789", "1234567890123456788"],
        ["9007199254740993", "-1"],
        ["1" * 5000, "2"],
        ["007", "12"],
        ["$10", "¥10"],
        ["10 €", "£10", "10"],
        ["5%", "7"],
        ["5%", "$7"],
        ["3", "1$2"],
        ["1.5", "2,5"],
        ["113803", "A/5 21171", "373450"],
        ["Na", "K"],
        ["Na", "Na"],
        ["Nan", "Null", "None"],
        ["'84 (1999)", "'71 (2014)", "'Til Death"],
    ],
    ids=lambda cells: cells[0][:20],
)
def test_cells_that_would_not_survive_as_numbers_stay_as_typed(read, cells):
    table = read("a;b\n" + "".join(f"{cell};x\n" for cell in [*cells, "NA"]))
    assert table["a"].tolist()[:-1] == cells
    assert table["a"].isna().tolist() == [False] * len(cells) + [True]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$10", "-$2", "$-3", "4"], [10, -2, -3, 4]),
        (["9007199254740991", "2" + "0" * 20], [2**53 - 1, 2e20]),
        (["1", "Na", "NULL", "none"], [1, np.nan, np.nan, np.nan]),
    ],
)
def test_cells_that_are_numbers(read, cells, values):
    np.testing.assert_array_equal(read("a;b\n" + "".join(f"{x};x\n" for x in cells))["a"], values)


def test_given_marks_for_missing_cells_hold_in_any_letter_case(read):
    assert read("a\nK\nNa\nnull\n", missing=["NA"])["a"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    "lines",
    [
        ["full name", "Ann Lee", "Bob Ray"],
        ["full name", "Ann Lee", "Henry 8", "Bob Ray"],
        ["name of person", "Ann M Lee", "Bob J Ray", "Cy Twombly"],
        ["street address", "12 Main St", "5 High Rd"],
    ],
)
def test_spaces_between_words_do_not_cut_a_single_column(read, lines):
    assert read("\n".join(lines)).to_dict("list") == {lines[0]: lines[1:]}


@pytest.mark.parametrize("content", ["a  b\nx  1\n", '"a" "b"\n"x" "y z"\n'])
def test_spaces_between_cells_do(read, content):
    assert read(content)["a"].tolist() == ["x"]


def test_spaces_that_may_be_either_come_with_a_warning(read):
    content = "name of person\nAnn M Lee\n"
    with pytest.warns(UserWarning, match="spaces are taken to separate.*give sep as ','"):
        assert list(read(content)) == ["name", "of", "person"]
    assert list(read(content, sep=",")) == ["name of person"]


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_cell_may_be_of_any_length_and_csvs_limit_is_left_as_it_was(read, quote):
    before = csv.field_size_limit()
    cell = "x" * (before + 1)
    assert read(f"a,b\n{quote}{cell}{quote},1\n")["a"].tolist() == [cell]
    with pytest.raises(ValueError, match="line 2 has a stray quotation mark"):
        read(f'a,b\n"{cell},1\n')
    assert csv.field_size_limit() == before


@pytest.mark.parametrize(("city", "encoding"), [("Köln", "cp1252"), ("Москва", "cp1251")])
def test_a_code_page_is_not_guessed_in_silence(read, city, encoding):
    content = f"a,b\n{city},1\n".encode(encoding)
    with pytest.warns(UserWarning, match="taken for Windows-1252.*give its encoding"):
        assert read(content)["a"].tolist() == [city.encode(encoding).decode("cp1252")]
    assert read(content, encoding=encoding)["a"].tolist() == [city]


@pytest.mark.filterwarnings("ignore:.*taken for Windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_whole_file_decides_its_encoding(read, encoding):
    content = "a,b\n" + f"{'x' * 1000},1\n" * 300 + "Köln,2\n"
    assert read(content.encode(encoding))["a"].iloc[-1] == "Köln"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'<row r="2"', b'<row r="2000000000"', "more than 1048576 rows"),
        (b'r="A2"', b'r="2"', "no whole .xlsx workbook"),
        (b"</sheetData>", b"", "no whole .xlsx workbook"),
    ],
)
def test_a_damaged_sheet_is_named(tmp_path, old, new, message):
    pd.DataFrame(EXPECTED).to_excel(tmp_path / "whole.xlsx", index=False)
    with (
        zipfile.ZipFile(tmp_path / "whole.xlsx") as whole,
        zipfile.ZipFile(tmp_path / "x", "w") as x,
    ):
        for name in whole.namelist():
            x.writestr(name, whole.read(name).replace(old, new))
    with pytest.raises(ValueError, match=f"cannot read {tmp_path}/x: .*{message}"):
        data.read_table(tmp_path / "x")
