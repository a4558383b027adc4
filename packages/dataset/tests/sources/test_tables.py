"""CSV files as people save them: read rightly, or refused with advice that reads them rightly."""

import ast
import csv
import io
import random
import re
from math import inf, nan

import numpy as np
import pytest
from dataset_helpers import rows, values, write

import sporo.dataset as ds

TABLE = 'id,name,score\n1,é,0.5\n2,"猫, ""x""\ny",-1e3\n'
TABLE_ROWS = [[1, "é", 0.5], [2, '猫, "x"\ny', -1000]]
ADVICE = re.compile(r"""\b(\w+)=('[^']*'|"'"|\w+)""")


def read_csv(content, defaults=None, **options):
    return ds.CSVDataset(write("表 1.csv", content), column_defaults=defaults, shuffle=False, **options)


def by_advice(content, defaults=None, **options):
    """The rows, after doing what each error says; and the arguments that this took."""
    taken = {}
    while True:
        try:
            return values(read_csv(content, defaults, **options | taken)), taken
        except RuntimeError as error:
            assert re.search(r"1\.csv, line \d+", str(error))
            advice = {name: ast.literal_eval(value) for name, value in ADVICE.findall(str(error))}
            if advice.items() <= taken.items():
                raise
            taken |= advice


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TABLE, {}),
        ("\ufeff" + TABLE, {}),
        (TABLE.replace("\n", "\r\n").rstrip(), {}),
        (TABLE.replace("\n", "\r"), {}),
        ("\n" + TABLE.replace("0.5\n", "0.5\n\n,,\n  \n") + "\n\n\x1a", {}),
        (TABLE.replace("score", " score ,,").replace("0.5", "0.5,,"), {}),
        ('id, name, score\n1, é, 0.5\n2, "猫, ""x""\ny", -1e3\n', {}),
        ("sep=,\n" + TABLE, {}),
        *[
            (top + TABLE.replace(",", mark).replace(f"猫{mark}", "猫,"), {})
            for mark in ";\t|"
            for top in ("", f"sep={mark}\n")
        ],
        ('"sep=:"\r\n' + TABLE.replace(",", ":").replace("猫:", "猫,"), {}),
        *[(TABLE.encode(name), {}) for name in ("utf-16", "utf-32")],
        (TABLE.encode("gb18030"), {"encoding": "gb18030"}),
        ('Scores "2024\n\n' + TABLE + 'End "of file\n\n', {"skip_rows": 1, "skip_footer": 1}),
        ('id;name;score\n1;é;0,5\n2;"猫, ""x""\ny";-1000\n', {"field_delim": ";", "decimal": ","}),
        (TABLE.partition("\n")[2], {"column_names": ["id", "name", "score"]}),
        (TABLE.replace("id", "key"), {"column_names": ["id", "name", "score"], "header": True}),
        (TABLE.replace("0.5\n", '0.5\n\ufeff"ID",name, score\n'), {}),
        (("sep=,\n" + TABLE).replace("0.5\n", "0.5\nsep=,\nid,name,score\n"), {}),
    ],
)
def test_forms_of_one_table(content, options):
    data = read_csv(content, [0, "", 0.0], **options)
    assert (data.get_col_names(), len(data), values(data)) == (["id", "name", "score"], 2, TABLE_ROWS)
    assert data.output_types()[::2] == [np.int32, np.float32]


NAMED = {"column_names": ["a", "b"]}


@pytest.mark.parametrize(
    ("content", "defaults", "options", "expected"),
    [
        # Other separators in the values
        ("a,b\nx;y,1\nz;w,2\n", None, {}, [["x;y", "1"], ["z;w", "2"]]),
        ("1,x;y\n2,z|w\n", None, NAMED, [["1", "x;y"], ["2", "z|w"]]),
        ("1,x|y\n2,z|w\n", [0, ""], NAMED, [[1, "x|y"], [2, "z|w"]]),
        ("1,x; y\n2,z; w\n", None, NAMED, [["1", "x; y"], ["2", "z; w"]]),
        ('a,"b;c"\n1,"x;y"\n', None, {}, [["1", "x;y"]]),
        ("Doe, Jo;5\nRoe, Al;7\n", ["", 0], NAMED, [["Doe, Jo", 5], ["Roe, Al", 7]]),
        ("x;1,5\ny;2,25\n", ["", 0.0], {**NAMED, "decimal": ","}, [["x", 1.5], ["y", 2.25]]),
        ("tags\na;b\nc;d\n", None, {}, [["a;b"], ["c;d"]]),
        ("size; about\n5\n", [0], {}, [[5]]),
        ("x;y\nz;w\n", None, {"column_names": ["a"]}, [["x;y"], ["z;w"]]),
        ("kg\n1,5\n2\n", [0.0], {"decimal": ","}, [[1.5], [2]]),
        # Headers with numbers, and rows like headers
        (",0,1,2\n0,0.5,1,2\n", None, {}, [["0", "0.5", "1", "2"]]),
        ("land,2020,2021\nx,1,2\n", ["", 0, 0], {}, [["x", 1, 2]]),
        ("id,7\n1,2\n", [0, 0], {}, [[1, 2]]),
        ("x,?\ny,3\nz,4\n", None, NAMED, [["x", "?"], ["y", "3"], ["z", "4"]]),
        ("x,-inf\ny,3\nz,4\n", ["", 0.0], NAMED, [["x", -inf], ["y", 3], ["z", 4]]),
        ("word\nthe\nword\n", None, {}, [["the"], ["word"]]),
        ("word\nthe\n\ufeffword\nend\n", None, {}, [["the"], ["end"]]),
        ("1,2\n1,2\n", [0, 0], {"header": True}, [[1, 2]]),
        ("a,b\nx,y\na,b\n", None, {**NAMED, "header": False}, [["a", "b"], ["x", "y"], ["a", "b"]]),
        ("a,b\nx,1\nTotal,5\n", ["", 0], {}, [["x", 1], ["Total", 5]]),
        ("a,b\nx,1\nTotal,1\n", ["", 0], {"skip_footer": 0}, [["x", 1], ["Total", 1]]),
        # Quotes
        ('a,b\nJo,"1 Main St\nAlm, IL"\n', None, {}, [["Jo", "1 Main St\nAlm, IL"]]),
        ('a\tb\n1\t"x\ny\tz"\n', [0, ""], {}, [[1, "x\ny\tz"]]),
        ('a\tb\n"x\t1\ny"\t2\n', None, {"quoting": csv.QUOTE_MINIMAL}, [["x\t1\ny", "2"]]),
        ('a,b\n5" nail,1\n', None, {}, [['5" nail', "1"]]),
        ('a\n""\nx\n', None, {}, [[""], ["x"]]),
        # Numbers
        ("a,b\n12.0,1.125\n1e3,2\n", [0, 0.0], {}, [[12, 1.125], [1000, 2]]),
        ("a,b\n12.000,1.250\n0.000,2.500\n", [0, 0.0], {}, [[12, 1.25], [0, 2.5]]),
        ("a;b\n1.250;0.125\n", [0.0, 0.0], {}, [[1.25, 0.125]]),
        ("a;b\n12.000;1.250\n", [0, 0.0], {"decimal": "."}, [[12, 1.25]]),
        ("a,b\n\u22125, -inf \n", [0, 0.0], {}, [[-5, -inf]]),
        ("a,b\n1,\n2,NA\n3, n/a\n4,null\n", [0, nan], {}, [[1, nan], [2, nan], [3, nan], [4, nan]]),
        ("a,b\n1,2\n,\n\n3,4\n", [nan, nan], {}, [[1, 2], [nan, nan], [3, 4]]),
        ('a\n1\n\n""\n2\n\n', [nan], {}, [[1], [nan], [nan], [2]]),
        ("a,b\nNA,\n", ["", ""], {}, [["NA", ""]]),
    ],
)
def test_what_is_plain_reads_with_no_more_options(content, defaults, options, expected):
    np.testing.assert_equal(values(read_csv(content, defaults, **options)), expected)


@pytest.mark.parametrize(
    ("number", "given", "advised"),
    [(-1, np.uint8(0), "numpy.int64(0)"), (2**63, 0, "numpy.uint64(0)"), (2**64, 0, "''")],
)
def test_the_type_that_an_error_advises_holds_the_number(number, given, advised):
    with pytest.raises(RuntimeError, match=re.escape(f"Give the column {advised} in")):
        rows(read_csv(f"id\n{number}\n", [given]))
    assert int(values(read_csv(f"id\n{number}\n", [eval(advised, {"numpy": np})]))[0][0]) == number


def test_wide_numbers_keep_their_digits():
    text = "a,b,c,d,e\n1,1,1700000000.125,2147483647,1\n9007199254740993,-9223372036854775808,0,-2147483648,1\n"
    data = read_csv(text, [0, np.int64(0), np.float64(0), 0, np.uint8(0)])
    assert values(data) == [[1, 1, 1700000000.125, 2**31 - 1, 1], [2**53 + 1, -(2**63), 0, -(2**31), 1]]
    assert all([cell.dtype for cell in row] == ["i8", "i8", "f8", "i4", "u1"] for row in rows(data))


FRUIT, TOWNS = [["apple", 1.5], ["pear", 2.25]], [["Alm", 12000], ["Bach", 950]]
STRAY = 'text\tlabel\n"Never again, he said\t0\nfine\t1\nand so it ends"\t0\n'
STRAY_ROWS = [['"Never again, he said', 0], ["fine", 1], ['and so it ends"', 0]]


@pytest.mark.parametrize(
    ("content", "defaults", "options", "expected", "arguments"),
    [
        ("fruit;weight, kg\napple;1,5\npear;2,25\n", ["", 0.0], {}, FRUIT, "field_delim decimal"),
        ("apple;1,5\npear;2,25\n", ["", 0.0], NAMED, FRUIT, "field_delim decimal"),
        ("apple\t1,5\n", None, NAMED, [["apple", "1,5"]], "field_delim"),
        ("a;b\nx;1\n", None, {"field_delim": ","}, [["x", "1"]], "field_delim"),
        ("a;b\nx;1\n", ["", 0], {"field_delim": ","}, [["x", 1]], "field_delim"),
        ("sep=;\na;b\nx;1\n", ["", 0], {"field_delim": ","}, [["x", 1]], "field_delim"),
        ("kg\n1,5\n2,25\n", [0.0], {}, [[1.5], [2.25]], "field_delim decimal"),
        ('a,b\napple,"1,5"\npear,"2,250"\n', ["", 0.0], {}, FRUIT, "decimal"),
        ('a,b\npear,"2,250"\napple,"1,5"\n', ["", 0.0], {}, FRUIT[::-1], "decimal"),
        *[
            (f"a{mark}b\nAlm{mark}{number}\nBach{mark}950\n", ["", default], {}, TOWNS, "thousands")
            for mark, number in [
                (";", "12.000"),
                ("\t", "12.000"),
                (",", '"12,000"'),
                (";", "12\xa0000"),
                (";", "12’000"),
            ]
            for default in (0, 0.0)
        ],
        ("a;b\n1,234;1,234.5\n", [0.0, 0.0], {}, [[1234, 1234.5]], "thousands"),
        ("a;b\n1.234;1.234,5\n", [0.0, 0.0], {}, [[1234, 1234.5]], "thousands"),
        ("a;b\n1.234;0,5\n", [0.0, 0.0], {"decimal": ","}, [[1234, 0.5]], "thousands decimal"),
        ("a;b\n1;12,34,567\n", [0, 0], {}, [[1, 1234567]], "thousands"),
        (STRAY, ["", 0], {}, STRAY_ROWS, "quoting"),
        (STRAY.replace('ends"', "ends"), ["", 0], {}, [*STRAY_ROWS[:2], ["and so it ends", 0]], "quoting"),
        ('a,b\n1,"x\n2,y"\n', None, {}, [["1", '"x'], ["2", 'y"']], "quoting"),
        ('a\tb\n"Hi" I said\t1\n', ["", 0], {}, [['"Hi" I said', 1]], "quoting"),
        ("5.5,3.25,0\n4.5,3.0,1\n", [0.0, 0.0, 0], {}, [[5.5, 3.25, 0], [4.5, 3, 1]], "header"),
        ("1,1,x\n2,3,y\n", None, {}, [["1", "1", "x"], ["2", "3", "y"]], "header"),
        ("0,1,2\n3,4,5\n", [0, 0, 0], {}, [[0, 1, 2], [3, 4, 5]], "header"),
        ("apple;1,5\npear;2,25\n", ["", 0.0], {"field_delim": ";"}, FRUIT, "header decimal"),
        ("1,\n2,3\n", [0, nan], {}, [[1, nan], [2, 3]], "header"),
        ("7\n", None, {}, [["7"]], "header"),
        ("A, b\nx,y\n", None, NAMED, [["x", "y"]], "header"),
        ("name,n\nx,1\ny,2\n", None, NAMED, [["x", "1"], ["y", "2"]], "header"),
        ("Scores,,\n\na,b,c\n1,x,2\n", [0, "", 0], {}, [[1, "x", 2]], "skip_rows"),
        ("# Scores\n# 2024\na,b,c\n1,x,2\n", None, {}, [["1", "x", "2"]], "skip_rows"),
        ("Fruit\na;b\napple;1\npear;2\n", None, {}, [["apple", "1"], ["pear", "2"]], "skip_rows"),
        ("Made,2024\nBy,me\na,b,c\n1,x,2\n", None, {}, [["1", "x", "2"]], "skip_rows"),
        ("Fruit\napple,1.5\npear,2.25\n", ["", 0.0], NAMED, FRUIT, "skip_rows"),
        ("a,b\napple,1.5\npear,2.25\nTotal:,3.75\n\n", ["", 0.0], {}, FRUIT, "skip_footer"),
        ("a,b\né,1\n".encode("cp1252"), ["", 0], {}, [["é", 1]], "encoding"),
        ("a,b\né,1\n".encode("utf-16-be"), ["", 0], {}, [["é", 1]], "encoding"),
    ],
)
def test_what_is_in_doubt_is_refused_with_advice_that_works(content, defaults, options, expected, arguments):
    found, taken = by_advice(content, defaults, **options)
    np.testing.assert_equal(found, expected)
    assert set(taken) == set(arguments.split())


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b,c\n1,"x,y,2\n', {}, "line 2.*quotes"),
        ('a,b,c\n1,"x \\"y\\" z",2\n', {}, "line 2.*twice"),
        ("a,b,c\n1,x,2\n1,x\n", {}, "line 3.*2 field"),
        ("a;b;c\n1;x;2\n1;x\n", {}, "line 3.*2 field"),
        ("a,b,c\n1,x,2,5\n1,x,3,5\n", {}, "line 2.*decimal comma"),
        ("a,b,c\n1,x,2\nb,a,c\n", {}, "line 3.*another order"),
        ("b,a,c\n1,x,2\n", {"column_names": ["a", "b", "c"]}, "line 1.*another order"),
        ("a,a,c\n1,x,2\n", {}, "line 1.*repeats"),
        ("a,b\n1,x\n", {}, "line 1.*column_defaults"),
        ("a,b,c\n1,x\0,2\n", {}, "line 2.*NUL"),
        ("a;b;c\n1;x;1,5\n2;x;1.5\n", {}, "line 2.*No one choice"),
        ("a;b;c\n1;x;1,5\n", {"thousands": ","}, "line 2.*'1,5'"),
        *[(f"a,b,c\n{a},x,1\n", {}, "line 2: column 'a'") for a in ("", "NA", 1.5, 2**63, "1e999999", "(5)", "5-")],
        *[(f"a,b,c\n1,x,{c}\n", {}, "line 2: column 'c'") for c in ("", "1_0", 1e39, "1e999", "5%", "#DIV/0!")],
        ("", {}, "no header"),
    ],
)
def test_faults_are_named(content, options, message):
    with pytest.raises(RuntimeError, match="表 1.csv.*" + message):
        rows(read_csv(content, [0, "", 0.0], **options))


def test_a_decimal_comma_does_not_hide_in_an_empty_last_column():
    with pytest.raises(RuntimeError, match="line 3.*decimal comma"):
        read_csv("price,note\n2,fine\n1,5,\n", [0.0, ""])


def test_one_column_of_sentences_is_not_taken_for_a_title_and_a_table():
    with pytest.raises(RuntimeError, match="line 2.*needs quotes"):
        read_csv("text\nhello, world\ngood, then\n")


def test_each_file_has_its_own_separator_but_all_have_one_header():
    write("a.csv", "x,y\n1,2\n")
    write("b.csv", "x;y\n3;4\n")
    write("c.csv", "")
    assert values(ds.CSVDataset("*.csv", column_defaults=[0, 0], shuffle=False)) == [[1, 2], [3, 4]]
    write("d.csv", "5,6\n")
    with pytest.raises(RuntimeError, match=r"d\.csv, line 1: the header"):
        ds.CSVDataset("*.csv", column_names=["x", "y"], header=True)


@pytest.mark.parametrize(
    "options", [{"quoting": False}, {"thousands": "x"}, {"thousands": ",", "decimal": ","}, {"field_delim": ";;"}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read_csv(TABLE, **options)


def saved(table, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(table)
    return file.getvalue()


@pytest.mark.parametrize("seed", range(60))
def test_what_the_csv_module_writes_comes_back(seed):
    draw = random.Random(seed)
    words = ["a", "é b", ", ", ";", "\t", "|", '"', "\n", "1", " "]
    table = [
        [
            draw.randint(-(10 ** draw.randint(1, 18)), 999),
            "".join(draw.choices(words, k=draw.randint(0, 5))),
            draw.random(),
        ]
        for _ in range(draw.choice([1, 3, 80]))
    ]
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    text = saved([["n", "text", "x"], *table], delimiter=draw.choice(",;\t|"), quoting=quoting)
    assert values(read_csv(text, [0, "", np.float64(0)])) == table


@pytest.mark.parametrize("seed", range(60))
def test_following_the_advice_gives_the_numbers_that_were_written(seed):
    draw = random.Random(seed)
    point, mark = draw.choice([(".", ""), (",", ""), (".", ","), (",", "."), (",", "\xa0"), (".", "'")])
    marks = str.maketrans({".": point, ",": mark})
    table = [[draw.randrange(10 ** draw.randint(1, 7)), draw.randrange(10**6) / 8] for _ in range(draw.randint(1, 5))]
    table.insert(draw.randint(0, len(table)), [7, 0.5])  # the one number that shows the decimal mark
    cells = [[f"{whole:,}".translate(marks), f"{real:,}".translate(marks)] for whole, real in table]
    top = draw.choice([[], [["n", "x"]], [["Report"], [], ["n", "x"]]])
    assert by_advice(saved(top + cells, delimiter=draw.choice(",;\t")), [0, 0.0])[0] == table
