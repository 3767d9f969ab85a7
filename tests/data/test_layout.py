"""Which row of a file names its columns, and what becomes of the other rows."""

import itertools
import re
from contextlib import nullcontext

import pandas as pd
import pytest

from toolkit import data

WORDS = [["Ann", "Rome", "cook"], ["Bob", "Oslo", "judge"], ["Cy", "Rome", "pilot"]]
MIXED = [["Ann", 1.5, 30], ["Bob", 2.5, 41], ["Cy", 0.5, 27]]
NAMES = ["name", "b", "c"]


def text(*rows, sep=","):
    return "".join(sep.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("sep", [",", ";", "\t", ", "])
@pytest.mark.parametrize("body", [WORDS, WORDS[:2], MIXED])
def test_no_row_of_data_is_taken_for_the_header(read, body, sep):
    choices = itertools.product(["name", "# of rooms", "#"], ["b", ""], [0, 1, 2], [None, 0, 1, 2])
    for first, middle, blank_lines, emptied in choices:
        rows = [["" if i == emptied else cell for i, cell in enumerate(body[0])], *body[1:]]
        with nullcontext() if middle else pytest.warns(UserWarning, match="no name for column 2"):
            table = read(text([first, middle, "c"], *[[]] * blank_lines, *rows, sep=sep))
        assert list(table) == [first, middle or "column 2", "c"]
        assert table.astype(object).fillna("").to_numpy().tolist() == rows


@pytest.mark.parametrize("names", [NAMES, ["# of rooms", "b", "c"], ["state", "2021", "2022"]])
@pytest.mark.parametrize("body", [WORDS, MIXED])
@pytest.mark.parametrize(
    "title",
    [
        "Sales\n",
        "Sales,,\n",
        "Sales, 2024\n\n",
        "Sales,,\nBy:,me,\n,,\n",
        "Author,me\nDate,today\n",
        "# made by a, b, c\n",
        "# a, b, c\n# d, e, f\n",
        "# a,b,c,d\n",
        "Sales, by shop, and kind\n\n",
    ],
)
def test_titles_are_left_out_with_a_warning(read, title, body, names):
    count = sum(bool(line.strip(",")) for line in title.splitlines())
    content, header = title + text(names, *body), title.count("\n") + 1
    lines = "line 1" if count == 1 else f"lines 1 to {count}"
    with pytest.warns(UserWarning, match=rf"table: .*header={header}\): {lines}$"):
        table = read(content)
    assert (list(table), table.to_numpy().tolist()) == (names, body)
    assert read(content, header=header).equals(table)


def test_settings_as_wide_as_the_table_do_not_pass_for_it_in_silence(read):
    content = "device,A7\nrate,50\n\ntime,volts\n0.1,3\n0.2,4\n"
    with pytest.raises(ValueError, match="lines 1 and 4 both look like"):
        read(content)
    assert read(content, header=4).to_dict("list") == {"time": [0.1, 0.2], "volts": [3, 4]}


def test_words_in_the_first_row_are_no_header_where_they_recur(read):
    table = read("a,b,c\nAnn,**,**\nBob,**,**\nCy,1,2\nDi,3,4\n")
    assert table["b"].tolist() == ["**", "**", "1", "3"]


def test_a_row_of_group_names_is_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="above the names.*line 1$"):
        assert list(read(text(["who", "", "age"], NAMES, *MIXED))) == NAMES


def test_a_sheet_is_read_below_its_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame(MIXED, columns=NAMES).to_excel(book, startrow=2, startcol=1, index=False)
        book.sheets["Sheet1"]["A1"] = "Sales"
    with pytest.warns(UserWarning, match="above the names.*line 1$"):
        table = data.read_table(tmp_path / "table.xlsx")
    assert (list(table), table.to_numpy().tolist(), list(table.index)) == (NAMES, MIXED, [4, 5, 6])


@pytest.mark.parametrize(
    ("row", "message"),
    [(NAMES, "repeats of the header: lines 3, 5"), (["", "", ""], "as empty: lines 3, 5")],
)
def test_rows_among_the_data_are_left_out_with_a_warning(read, row, message):
    with pytest.warns(UserWarning, match=message):
        table = read(text(NAMES, MIXED[0], row, MIXED[1], row, MIXED[2]))
    assert table.to_numpy().tolist() == MIXED


@pytest.mark.parametrize("sep", [",", "\t"])
def test_empty_rows_at_the_end_are_named_too(read, sep):
    with pytest.warns(UserWarning, match="as empty: lines 2, 6 to 8$"):
        assert len(read(text(NAMES, [""] * 3, *MIXED, *[[""] * 3] * 3, [], sep=sep))) == 3


def test_a_blank_line_in_a_single_column_is_named(read, tmp_path):
    pd.DataFrame({"x": [1, None, 3]}).to_excel(tmp_path / "table.xlsx", index=False)
    for content in ("x\n1\n\n3\n\n", 'x\n1\n""\n3\n', (tmp_path / "table.xlsx").read_bytes()):
        with pytest.warns(UserWarning, match="as empty: line 3$"):
            assert read(content)["x"].to_dict() == {2: 1, 4: 3}


@pytest.mark.parametrize("last", ["Total,1,", ",66,"])
def test_a_row_of_totals_is_left_out_with_a_warning(read, last):
    with pytest.warns(UserWarning, match="line 14 is a row of totals"):
        assert len(read("k,a,b\n" + "".join(f"x,{i},1\n" for i in range(12)) + last)) == 12


@pytest.mark.parametrize("header", [None, 1, False])
@pytest.mark.parametrize("at", range(3))
def test_a_row_with_too_few_or_too_many_cells_is_named(read, at, header):
    def with_row(row):
        return read(text(NAMES, *WORDS[:at], row, *WORDS[at:], WORDS[0]), header=header)

    with pytest.warns(UserWarning, match=f"fewer than 3 cells.*: line {at + 2}$"):
        assert with_row(["Di", "Bonn"]).loc[at + 2].isna().tolist() == [False, False, True]
    with pytest.raises(ValueError, match=f"line {at + 2} has 'nurse' in column 4"):
        with_row(["Di", "Bonn", "West", "nurse"])


def test_an_unnamed_last_column_is_kept_if_it_is_in_use(read):
    with pytest.warns(UserWarning, match="line 1 .* no name for column 3"):
        assert read(text(["a", "b", ""], *WORDS)).to_numpy().tolist() == WORDS
    with pytest.raises(ValueError, match="line 3 has '2' in column 3"):
        read("a,b,\n1,2,\n1,5,2\n3,4,\n")
    with pytest.warns(UserWarning, match="line 1 .* no name for column 3"):
        assert read("a,b,\n1,2,\n1,5,2\n3,4,\n", header=1)["column 3"][3] == 2


@pytest.mark.filterwarnings("ignore:.*no name for column")
def test_a_surveys_row_of_answers_does_not_displace_its_questions(read):
    content = "id,seen,,age\n,A,B,years\n101,A,B,30\n102,A,B,41\n"
    with pytest.warns(UserWarning, match="lines 1 and 2 both look like"):
        assert list(read(content)) == ["id", "seen", "column 3", "age"]


@pytest.mark.filterwarnings("ignore:.*no name for column")
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a,a,a", ["a", "a.1", "a.2"]),
        ("a,a,a.1", ["a", "a.2", "a.1"]),
        ("a,,column 2", ["a", "column 2.1", "column 2"]),
        ("state,2022,2021", None),
        ("2019,2020,2021", None),
    ],
)
def test_repeated_and_numeric_names(read, names, expected):
    table = read(text([names], *MIXED))
    assert (list(table), table.to_numpy().tolist()) == (expected or names.split(","), MIXED)


@pytest.mark.parametrize(
    "names", ["0,1,2", "dose,10,50", "state,count,10", "Di,3,29", "Di,none given,0.5"]
)
def test_names_that_may_be_data_come_with_a_warning(read, names):
    with pytest.warns(UserWarning, match="line 1 .*may be data; pass header=False"):
        assert list(read(text([names], *MIXED))) == names.split(",")
    assert list(read(text([names], *MIXED), header=1)) == names.split(",")


@pytest.mark.filterwarnings("ignore:.*spaces are taken")
@pytest.mark.parametrize("sep", [",", ", ", "\t", " "])
@pytest.mark.parametrize(
    "rows",
    [
        [[5.1, 3.5, "setosa"], [4.9, 3, "virginica"]],
        [[1, 14, 3], [1, 14, 3], [2, 28, 6]],
        [["M", 1, 15], ["F", 2, 7], ["M", 3, 9]],
        [["p", "x", "s"], ["e", "x", "s"], ["p", "b", "y"]],
        [[1990, 2000, 1970], [1991, 1950, 1999]],
        [[2000], [3500]],
    ],
)
def test_a_file_without_a_header(read, rows, sep):
    with pytest.raises(ValueError, match=r"line 1 .*looks like data; pass header=False"):
        read(text(*rows, sep=sep))
    table = read(text(*rows, sep=sep), header=False)
    assert list(table) == ["column 1", "column 2", "column 3"][: len(rows[0])]
    assert (table.to_numpy().tolist(), table.index[0]) == (rows, 1)


def test_a_row_of_units_is_named(read):
    with pytest.warns(UserWarning, match="lines 1 and 2 both look like"):
        assert read(text(NAMES, ["", "kg", "years"], *MIXED))["b"].iloc[0] == "kg"


@pytest.mark.parametrize("header", [0, 2, 9])
def test_a_header_is_a_line_with_cells(read, header):
    with pytest.raises(ValueError, match=re.escape(f"line {header}, which was given as header")):
        read("a,b\n\n1,2\n", header=header)


def test_a_header_is_no_name(read):
    with pytest.raises(TypeError, match="expected an integer for header, got 'infer'"):
        read("a,b\n1,2\n", header="infer")


def test_a_small_file_cannot_ask_for_a_huge_table(read):
    with pytest.raises(ValueError, match="10000 columns, but far fewer cells"):
        read("a," * 10_000 + "\n" + "1\n" * 10_000, header=1)
