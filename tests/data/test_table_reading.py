import csv
import gzip
import io
import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tellwhy.core.errors import InputError
from tellwhy.data.tables import from_frame, limits, read_table, stream_table
from tellwhy.data.tables.column_types import ColumnType
from tellwhy.data.targets import Target
from tellwhy.modalities.table.encoder import TableEncoder
from tellwhy.options.data import FileOptions

HEADER = ["id", "age", "city", "y"]
ROWS = [["007", "34", "Zürich", "yes"], ["012", "51", "None", "no"], ["033", "", "São Paulo", "no"]]
ROWS += [["104", "28", "Zürich", "yes"]]
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
BODY = CLEAN.partition("\n")[2]

seeded = settings(derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def cells(source):
    return [list(source.frame.columns), *source.frame.to_numpy().tolist()]


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


FORMS = {
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ")},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "no last line end": CLEAN.strip(),
    "title": "Customers, north\n\n" + CLEAN,
    "padded titles": "Export,,,\nRows,4,,\n,,,\n" + CLEAN,
    "comments": "# made by hand, twice\n# version 2\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "id,age,city,y\n" + BODY.replace("\n", ",\n"),
    "padded names": " id ,age ,city,y\n" + BODY,
    "units": "id,age,city,y\n,(years),,\n" + BODY,
    "header again": CLEAN.replace("033", "id,age,city,y\n033"),
    "footer": CLEAN + "\n(4 rows affected)\n",
    "fence": "```csv\n" + CLEAN + "```\n",
}


@pytest.mark.parametrize("expect", [(), ("y",)])
@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_reads_as_its_clean_form(saved, form, expect):
    assert cells(read_table(saved(FORMS[form]), expect=expect)) == [HEADER, *ROWS]


@pytest.mark.parametrize("form", ["title", "empty rows", "units", "header again", "footer", "cp1252"])
def test_nothing_is_skipped_or_guessed_in_silence(saved, said, form):
    read_table(saved(CLEAN))
    assert not said
    read_table(saved(FORMS[form]))
    assert len(said) == 1


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Очень хороший фильм и прекрасные актёры"),
        ("cp932", "とても良い映画でした。また見たいと思います"),
        ("gbk", "这是一部非常好的电影，我们都很喜欢"),
        ("cp1252", "“très bien” – 5 €"),
    ],
)
def test_windows_encodings(saved, said, encoding, text):
    path = saved(("text,y\n" + f"{text},1\n" * 5).encode(encoding))
    assert read_table(path).frame["text"][0] == text
    assert "--encoding" in said[0]


@pytest.mark.parametrize("word", ["Ñandú", "José", "naïve", "5€", "it’s"])
def test_one_western_word_after_a_megabyte_of_ascii(saved, said, word):
    path = saved(("name,y\n" + "Ann Example,1\n" * 80_000 + f"{word},0\n").encode("cp1252"))
    assert read_table(path).frame["name"].iloc[-1] == word
    assert word.lstrip("5") in said[0]


def test_damaged_utf_8_shows_a_garbled_word_and_then_its_line(saved, said):
    path = saved("name,y\nZoë,1\n".encode() + b"\xe9,0\n")
    read_table(path)
    assert "'ZoÃ" in said[0]
    with pytest.raises(InputError, match="line 3 is not utf-8"):
        read_table(path, FileOptions(encoding="utf-8"))


def test_every_format_gives_the_same_inputs(saved):
    frame = pd.DataFrame(
        {
            "code": ["007", "012", "007"],
            "age": [34, None, 51],
            "share": [0.1, 0.25, 1 / 3],
            "member": [True, False, True],
            "joined": pd.to_datetime(["2021-03-14", "2020-01-02 10:30", None], format="mixed"),
        }
    )
    sheet = io.BytesIO()
    frame.to_excel(sheet, index=False, startrow=2, startcol=1)
    files = [frame.to_csv(index=False), sheet.getvalue(), frame.set_axis([5, 1, 9]).to_parquet()]
    files += [frame.to_json(orient="records", lines=True, date_format="iso"), gzip.compress(frame.to_parquet())]
    encoder = TableEncoder.fit(from_frame(frame), list(frame), np.arange(3))
    expected = encoder.encode(from_frame(frame))
    for content in files:
        source = read_table(saved(content))
        assert list(source.frame) == list(frame)
        own = TableEncoder.fit(source, list(frame), np.arange(3))
        assert own.levels == encoder.levels == [3, 0, 0, 3, 0]
        np.testing.assert_allclose(own.encode(source).matrix, expected.matrix, atol=1e-6)
        assert (encoder.encode(source).fingerprints() == expected.fingerprints()).all()


def test_lines_are_those_of_an_editor(saved):
    path = saved('Title\n\ntext,y\n"one\ntwo",1\n\nthree,0\n')
    source = read_table(path)
    assert (source.lines.tolist(), source.folder) == ([4, 7], path.parent)
    assert read_table(saved(workbook(a=[[], ["x", "y"], [1, 2], [], [3, 4]]))).lines.tolist() == [3, 5]


def test_files_with_no_header(saved):
    numbered = ["column1", "column2", "column3", "column4"]
    assert cells(read_table(saved(BODY))) == [numbered, *ROWS]
    assert cells(read_table(saved(BODY), FileOptions(names=HEADER))) == [HEADER, *ROWS]
    assert cells(read_table(saved("red,tall\n"), expect=numbered[:2])) == [numbered[:2], ["red", "tall"]]
    assert cells(read_table(saved(" 1.5  2 a\n-3.0 41 b\n"))) == [numbered[:3], ["1.5", "2", "a"], ["-3.0", "41", "b"]]
    assert cells(read_table(saved("1,5;2,5\n3,5;4,5\n")))[1] == ["1,5", "2,5"]


def test_names_give_way_to_a_header_and_to_a_missing_target(saved):
    names = FileOptions(names=HEADER)
    assert cells(read_table(saved("city,age\nRome,3\n"), names)) == [["city", "age"], ["Rome", "3"]]
    assert cells(read_table(saved("007,3,Rome\n"), names, expect=HEADER[:3]))[0] == HEADER[:3]
    with pytest.raises(InputError, match="2 columns, and --names gives 4"):
        read_table(saved("1,2\n"), names)


def test_odd_headers(saved):
    assert cells(read_table(saved(",a,a,a_2\n0,1,2,3\n")))[0] == ["column1", "a", "a_3", "a_2"]
    assert cells(read_table(saved("0,1,2\n5,6,7\n")))[0] == ["0", "1", "2"]
    assert cells(read_table(saved("land,2019,2020\nPeru,6,7\n"), expect=["2020"]))[0] == ["land", "2019", "2020"]
    assert cells(read_table(saved("AGE,Y\n5,6\n"), expect=["age", "y"]))[0] == ["age", "y"]
    assert cells(read_table(saved("a,b\nx,y\n1,2\n"), FileOptions(skip=1))) == [["x", "y"], ["1", "2"]]


def test_one_column_keeps_its_empty_rows_and_its_commas(saved):
    source = read_table(saved('text\n\nwell, yes\n\n"two\nlines"\nno, never\n""\n\n\n'), expect=["text"])
    assert source.frame["text"].tolist() == ["", "well, yes", "", "two\nlines", "no, never", ""]
    assert source.lines.tolist() == [2, 3, 4, 5, 7, 8]
    assert cells(read_table(saved("x\n1,5\n2,5\n"), expect=["x"])) == [["x"], ["1,5"], ["2,5"]]


def test_stray_quotes_in_a_tsv_swallow_nothing(saved):
    texts = ["plain"] * 6000 + ['"opens', "between", 'closes"', '"both"', ' 5" nail ']
    source = read_table(saved("text\ty\n" + "".join(f"{text}\t1\n" for text in texts)))
    assert source.frame["text"].tolist() == texts


def test_the_sheet_is_found_by_its_columns(saved):
    path = saved(workbook(Notes=[["Exported today"]], Data=[["x", "y"], [1, 2]]))
    for source in read_table(path, expect=["y"]), read_table(path, FileOptions(sheet="data")):
        assert cells(source) == [["x", "y"], [1, 2]]
    with pytest.raises(InputError, match="Its sheets are 'Notes', 'Data'"):
        read_table(path, FileOptions(sheet="3"))


def test_formulas_without_a_value_get_a_warning(saved, said):
    read_table(saved(workbook(a=[["x", "y"], [1, "=A2*2"]])))
    assert "no saved value" in said[0]


def test_json_lines_gain_columns_late_and_keep_nested_values(saved):
    first, second = stream_table(saved('{"a": 1}\n\n{"b": [1, 2], "a": "x\\ud83d"}\n'), rows=1)
    assert cells(first) == [["a", "b"], [1, None]]
    assert cells(second) == [["a", "b"], ["x\ufffd", "[1, 2]"]]
    assert second.lines.tolist() == [3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of data"),
        (CLEAN + "1,2,3,4,5\n", "line 6 has 5 cells"),
        (CLEAN + "1,2\n", "line 6 has 2 cells"),
        (CLEAN + "broken\n" + BODY, "line 6 has 1 cell,"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 cells, and the rows below it have 4"),
        (CLEAN + '1,2,"open,4\n' + BODY, "line 6 has a quote"),
        ("a,b;c\nd,e;f\n", "--separator"),
        ((CLEAN + "1,2,plain,4\n" * 90_000).encode() + b"1,2,\xff,4\n", "line 90006 is not utf-8"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (workbook(a=[[1]])[:-30], "damaged workbook"),
        (parquet(pa.table({"a": [1]}))[:-9], "damaged Parquet"),
        ('[{"a": 1}]', "line 1 is not one whole JSON object"),
        ('{"a": ' + "[" * 100_000, "line 1 has JSON nested more than 100 deep"),
        (b"\x89PNG\r\n", "is an image"),
        (bytes(range(256)), "is not a table"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "file",
)
def test_a_bad_file_gets_one_line_that_names_the_cause(saved, content, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        read_table(saved(content))
    assert "t.csv" in str(error.value) and "\n" not in str(error.value)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "absent.csv")


def with_sheet(cells, strings=b""):
    out = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(workbook(a=[["x"]]))) as old,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        parts = {name: old.read(name) for name in old.namelist()}
        parts["xl/worksheets/sheet1.xml"] = b"<worksheet><sheetData>" + cells + b"</sheetData></worksheet>"
        parts["xl/sharedStrings.xml"] = b"<sst>" + strings + b"</sst>"
        for name, content in parts.items():
            new.writestr(name, content)
    return out.getvalue()


PAST_A_LIMIT = {
    "columns": lambda: "a," * limits.COLUMNS + "a\n",
    "cell": lambda: "a,b\n1," + "x" * (limits.CELL_CHARACTERS + 1),
    "line": lambda: gzip.compress(b"x" * (limits.LINE_CHARACTERS + 1), 1),
    "gzip": lambda: gzip.compress(b"1\n" * (limits.UNPACKED_ROWS + 1)),
    "far cell": lambda: with_sheet(b'<row><c r="A1"><v>1</v></c></row><row><c r="XFD99999"><v>1</v></c></row>'),
    "far row": lambda: with_sheet(b"<row>" + b"<c><v>1</v></c>" * 999 + b'</row><row r="999999"><c><v>1</v></c></row>'),
    "shared text": lambda: with_sheet(
        b"".join(b'<row><c r="A%d" t="s"><v>0</v></c></row>' % row for row in range(1, 2000)),
        b"<si><t>" + b"x" * 500_000 + b"</t></si>",
    ),
    "parquet text": lambda: parquet(
        pa.table({"a": pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 500_000])}), store_schema=False
    ),
    "json keys": lambda: json.dumps(dict.fromkeys(range(limits.COLUMNS + 1), 1)),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(saved, limit):
    with pytest.raises(InputError, match="limit"):
        read_table(saved(PAST_A_LIMIT[limit]()))


TEXT = st.text(st.sampled_from(list("ab 1.,;|\t\"'\n\r\\é語😀")), max_size=12)


@seeded
@given(
    rows=st.lists(st.tuples(TEXT, TEXT, st.integers(0, 9).map(str)).map(list), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    chunk=st.integers(1, 4),
)
def test_whatever_a_csv_writer_wrote_comes_back_exactly(saved, rows, separator, quoting, encoding, chunk):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, quoting=quoting).writerows([["text", "note", "y"], *rows])
    chunks = list(stream_table(saved(out.getvalue().encode(encoding)), expect=["y"], rows=chunk))
    assert [row for source in chunks for row in cells(source)[1:]] == rows
    assert max(map(len, chunks)) <= chunk


@seeded
@given(
    original=st.sampled_from([*FORMS.values(), '{"a": 1, "y": "x"}\n{"a": 2.5, "y": null}\n']),
    edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), TEXT.map(str.encode) | st.binary(max_size=3))),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(saved, original, edits):
    content = bytearray(original.encode() if isinstance(original, str) else original)
    for place, removed, added in edits:
        at = int(place * len(content))
        content[at : at + removed] = added
    try:
        source = read_table(saved(bytes(content)))
        inputs = TableEncoder.fit(source, list(source.frame), np.arange(len(source))).encode(source)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert len(inputs) == len(source.lines) and not np.isinf(inputs.matrix).any()


def test_adult_and_bank_as_published(shared):
    tidy = pd.read_csv(shared / "tables/adult.csv.gz")
    names = [name for name in tidy if name != "split"]
    train, test = (
        read_table(shared / f"tables/adult.{part}.gz", FileOptions(names=names)) for part in ("data", "test")
    )
    encoder = TableEncoder.fit(train, names[:-1], np.arange(len(train)))
    both = np.concatenate([encoder.encode(train).matrix, encoder.encode(test).matrix])
    np.testing.assert_array_equal(both, encoder.encode(from_frame(tidy)).matrix)
    assert Target.fit(train, "income").encode(test).sum(axis=0).tolist() == [12435, 3846]

    bank = read_table(shared / "tables/bank-additional.csv")
    typed = pd.DataFrame(
        {
            name: ColumnType.of_file(bank, name, FileOptions(), None).read(bank, name, FileOptions())
            for name in bank.names
        }
    )
    pd.testing.assert_frame_equal(typed, pd.read_csv(shared / "tables/bank-additional.csv", sep=";"))
