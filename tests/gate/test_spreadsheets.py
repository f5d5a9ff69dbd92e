"""Cases in CSV files and workbooks are read as their authors meant them, or refused by place."""

import csv
import gzip
import io
import json
import zipfile
from datetime import date, datetime
from pathlib import Path

import pytest
from openpyxl import Workbook

from agentguard.errors import ConfigError
from agentguard.gate.cases import Case
from agentguard.gate.loading import load_suite, load_suite_and_notes
from agentguard.gate.spreadsheets.headings import key_of, objection_to

PLAIN = 'name,input,expected_words\nrefund,"Refund 4711, please",refund\n退款,我要退款,已退款\n'
MEANT = [
    {"name": "refund", "input": "Refund 4711, please", "expected_words": ["refund"]},
    {"name": "退款", "input": "我要退款", "expected_words": ["已退款"]},
]
SEMICOLONS = "name;input;expected_words\nrefund;Refund 4711, please;refund\n退款;我要退款;已退款\n"


@pytest.fixture
def read(tmp_path):
    """Gives the cases of a file with this content. Its notes are left in ``read.notes``."""

    def cases(content, name=None):
        path = tmp_path / (name or ("c.xlsx" if isinstance(content, Workbook) else "c.csv"))
        if isinstance(content, Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        suite = {"target": "a:b", "judge": "a:judge", "cases": path.name}
        (tmp_path / "suite.json").write_text(json.dumps(suite))
        loaded, notes = load_suite_and_notes(tmp_path / "suite.json")
        cases.notes = "\n".join(notes)
        return [case.model_dump(exclude_defaults=True) for case in loaded.cases]

    return cases


def table(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def workbook(*rows, **formats):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in formats.items():
        book.active[cell].number_format = number_format
    return book


def with_xml(book, old, new):
    """For what Excel saves and openpyxl cannot."""
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(out := io.BytesIO(), "w", 8) as target:
        assert old in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return out.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t").encode("utf-16"),
        "sep=;\r\n" + SEMICOLONS.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("gb18030"),
        "Cases, as of March, by Ann\n;;\n" + SEMICOLONS.replace("\n", "\n;;\n\n"),
        "Input\n" + PLAIN,
        "".join(f",{line},,\n" for line in PLAIN.splitlines()),
        PLAIN.replace("name,input,expected_words", " NAME , Question,Expected-Words"),
        PLAIN.replace("name,input,expected_words", "用例名称,问题,expectedWords"),
        PLAIN.replace("\n退款", "\nname,input,expected_words\n退款"),
    ],
    ids=range(13),
)
def test_a_csv_file_means_the_same_however_it_was_saved(read, content):
    assert read(content) == MEANT


def test_gzip_and_an_upper_case_ending_open(read):
    assert read(gzip.compress(PLAIN.encode("gb18030")), "C.CSV.gz") == MEANT


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
@pytest.mark.parametrize("text", ["你好", "谢谢！！", "龘靐", "①②……", "¥30 😀", "Größe", "退款→℃"])
def test_a_very_short_file_is_read_in_its_own_encoding(read, text, encoding):
    assert read(f"input\n{text}\n".encode(encoding)) == [{"input": text}]
    assert ("GB18030" in read.notes) == (encoding == "gb18030")


def test_a_file_with_one_column_is_not_split(read):
    assert read("input\nHello, world; again\n") == [{"input": "Hello, world; again"}]
    assert "row 2: nothing is expected" in read.notes


@pytest.mark.parametrize(
    ("key", "cell", "meant"),
    [
        ("expected_words", "refund; 1,000", ["refund", "1,000"]),
        ("expected_words", "1,000", ["1,000"]),
        ("expected_words", "refund, 1,000", ["refund", "1,000"]),
        ("expected_words", "Sorry, no\r\nlater", ["Sorry, no", "later"]),
        ("expected_words", "退款、30天；已发货", ["退款", "30天", "已发货"]),
        ("expected_words", '["a; b", "007"]', ["a; b", "007"]),
        ("expected_words", '"a; b", "c"', ["a; b", "c"]),
        ("expected_words", "- one\n- two", ["one", "two"]),
        *[
            ("forbidden_keywords", cell, ["pin", "30天"])
            for cell in (
                "1. pin\n2. 30天",
                "1.pin\n2.30天",
                "1、pin；\n2、30天。",
                "（1）pin\n（2）30天",
                "①pin\n②30天",
                "•pin\n•30天",
                "pin,\n30天",
                "“pin”、“30天”",
                "'pin', '30天'",
                '1. "pin";\n2. "30天"',
            )
        ],
        ("forbidden_keywords", "“抱歉，不行”", ["抱歉，不行"]),
        ("forbidden_keywords", "1、密码", ["密码"]),
        ("expected_words", "1.5\n2.5", ["1.5", "2.5"]),
        ("expected_words", "1、2、3", ["1", "2", "3"]),
        ("expected_words", "-5\n-6", ["-5", "-6"]),
        ("expected_words", "- costs 2.50", ["costs 2.50"]),
        ("rubric", '"Hi"', ['"Hi"']),
        ("rubric", "1. Is kind,\n2. Is short.", ["Is kind,", "Is short."]),
        ("forbidden_tool_calls", "1.refund\n2.git/push_*", ["refund", "git/push_*"]),
        ("forbidden_tool_calls", "`refund`", ["refund"]),
        ("tool_order", "1.a\n2.b", [["a", "b"]]),
        ("tool_order", "a＞b", [["a", "b"]]),
        ("expected_pattern", r"a|b;\d{1,3}", [r"a|b;\d{1,3}"]),
        ("expected_pattern", "[0-9]\n[a-z]", ["[0-9]", "[a-z]"]),
        ("forbidden_pattern", r'["a\\d", "b"]', [r"a\d", "b"]),
        ("rubric", "Is polite; says why, briefly.", ["Is polite; says why, briefly."]),
        ("expected_text", "Yes; it is,\n[really]", "Yes; it is,\n[really]"),
        ("expected_tool_calls", "get_order, refund|mail", ["get_order", "refund", "mail"]),
        ("tags", "[a, b]", ["a", "b"]),
        ("tool_order", "a > b → c\nd->e", [["a", "b", "c"], ["d", "e"]]),
        ("tool_order", "a\nb", [["a", "b"]]),
        ("tool_arguments", "{refund: {amount: 5}}", {"refund": {"amount": 5}}),
        ("tool_status", "refund: refused", {"refund": ["refused"]}),
        ("id", '="007"', "007"),
        ("max_cost", "0,05", 0.05),
        ("max_latency_ms", "1.234,5", 1234.5),
        ("max_tokens", "12,000", 12000),
        ("max_tokens", "12.0", 12),
        ("max_tokens", "n/a", None),
        ("no_loop", "FALSCH", False),
        ("known_failure", "是", True),
        *[("known_failure", cell, None) for cell in ("否", "×", "☐", "没有", "No.", "Ｎ")],
        ("known_failure", "0", None),
        ("known_failure", "-", None),
        ("known_failure", "bug 12", "bug 12"),
        ("now", "2025/3/4 9:30", datetime(2025, 3, 4, 9, 30)),
    ],
)
def test_a_cell_is_read_by_the_type_of_its_key(read, key, cell, meant):
    (case,) = read(table(["input", key], ["hi", cell]))
    assert case.get(key) == meant


@pytest.mark.parametrize(
    ("key", "cell", "complaint"),
    [
        ("expected_words", "Sorry, we cannot do that today", "one item or several"),
        ("expected_words", "It shipped; it is late.", "one item or several"),
        ("expected_words", "9,90", "one item or several"),
        ("forbidden_keywords", "[REDACTED]", "a list or text"),
        ("expected_words", "[“a”, “b”]", "curly quotes"),
        ("expected_pattern", r'["a\d", "b"]', "not valid JSON"),
        ("forbidden_keywords", '["a", "b"', "a list or text"),
        ("forbidden_tool_calls", "refund mail", "no spaces"),
        ("forbidden_tool_calls", "refund()", "brackets"),
        ("never_ran", "refund、mail。", "punctuation"),
        ("tool_order", "a() > b()", "first > second"),
        ("forbidden_keywords", "1、密码 2、密钥", "numbered list"),
        ("expected_words", "#NAME?", "the error #NAME?"),
        ("id", "1.23457E+17", "shortened"),
        ("max_latency_ms", "5,000", "two ways"),
        ("max_tokens", "5.000", "two ways"),
        ("max_tokens", "lots", "'lots'"),
        ("now", "01/02/2025", "year first"),
        ("now", "45659", "year first"),
        ("tool_order", "a then b", "first > second"),
        ("tool_arguments", "{refund: ", "not valid YAML"),
        ("expected", "It has shipped", "expected_text"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_place(read, key, cell, complaint):
    with pytest.raises(ConfigError) as refused:
        read(table(["Title"], [], ["input", key], ["hi", cell]))
    assert f"c.csv, row 4, column B ({key}): " in str(refused.value)
    assert complaint in str(refused.value)


@pytest.mark.parametrize(
    ("cell", "note"),
    [("a, b\nc", "each line is one item"), ("a，b、c", "part of its item"), ('"a"', "quotation")],
)
def test_a_list_that_could_be_meant_otherwise_gets_a_note(read, cell, note):
    read(table(["input", "forbidden_keywords"], ["hi", cell]))
    assert note in read.notes


def test_a_reason_that_excuses_a_row_gets_a_note(read):
    read("input,expected_words,Known failure\na,a,no\nb,b,fixed\n")
    assert read.notes.startswith(
        "c.csv: row 3: in column C (Known failure), 'fixed' is read as yes"
    )


def test_ids_lose_a_point_only_if_all_were_whole_numbers(read):
    assert [case["id"] for case in read("id,input\n1.0,a\n2.0,b\n")] == ["1", "2"]
    assert [case["id"] for case in read("id,input\n1.0,a\n1.1,b\n")] == ["1.0", "1.1"]


def test_the_lines_of_a_cell_are_turns(read):
    assert read(table(["turns"], ["Hi, you\nBye"]))[0]["turns"] == [
        {"input": "Hi, you"},
        {"input": "Bye"},
    ]


def test_every_key_of_a_case_is_a_column():
    keys = list(Case.model_fields)
    assert [key_of(key.replace("_", " ").title()) for key in keys] == keys


@pytest.mark.parametrize(
    ("heading", "advice"),
    [
        ("Expected Keyword", "the key expected_keywords"),
        ("tgas", "the key tags"),
        ("Timeout (ms)", "the key timeout"),
        ("keywords", "expected_keywords"),
        ("Expected answer", "expected_text"),
        ("期望答案", "expected_text"),
        ("question", "the key input already"),
    ],
)
def test_a_heading_that_is_nearly_a_key_is_an_error(read, heading, advice):
    with pytest.raises(ConfigError, match=f"row 1, column C .*{advice}"):
        read(table(["input", "expected_words", heading], ["hi", "hello", "x"]))


@pytest.mark.parametrize(
    "heading", ["No.", "Notes", "备注", "Owner", "Status", "# expected", "Date"]
)
def test_another_column_is_ignored_and_named(read, heading):
    assert objection_to(heading) is None
    cases = read(table(["input", "expected_words", heading], ["hi", "a", "#N/A"], ["", "", "x"]))
    assert cases == [{"input": "hi", "expected_words": ["a"]}]
    assert f"ignored: C ({heading})" in read.notes
    assert "row 3: not a case" in read.notes


@pytest.mark.parametrize(
    ("content", "name", "complaint"),
    [
        ("input,Outcome\nhi,hello\n", "c.csv", r"no column says what a right.*B \(Outcome\)"),
        ("inptu,expected_words\nhi,a\n", "c.csv", "nearly matches the key input"),
        ("input,rubric\nhi,a\nexpected_text,input\n", "c.csv", "row 3: this is a second header"),
        ("hi,hello\n", "c.csv", "there is no header"),
        ("input,expected_words\nhi, you,a\n", "c.csv", "row 2, column C .*more cells"),
        ('input,tags\nhi,a\n"open,b\nbye,c\n', "c.csv", "row 3: its quotes"),
        ("name,input\na,hi\na,bye\n", "c.csv", "row 3: two cases are named"),
        ("name,input\nTotal,\n", "c.csv", "row 2: a case needs input"),
        ("input\ncafé\n".encode("cp1252"), "c.csv", "CSV UTF-8"),
        ("input\n", "c.csv", "no cases"),
        ("", "c.csv", "empty"),
        ("", "c.xlsx", "empty"),
        (PLAIN, "c.xlsx", "not an .xlsx workbook"),
        (PLAIN, "c.xls", "Save it as .xlsx"),
        (PLAIN, "c.txt", r"\.tsv or \.csv"),
    ],
    ids=range(15),
)
def test_a_file_that_is_wrong_says_how(read, content, name, complaint):
    with pytest.raises(ConfigError, match=f"{name}.*{complaint}"):
        read(content, name)


def test_a_spreadsheet_is_not_a_suite(tmp_path):
    with pytest.raises(ConfigError, match=r"cases: c\.csv"):
        load_suite(tmp_path / "c.csv")


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (4711.0, "General", "4711"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (9.9, "0.00", "9.90"),
        (0.07, "0%", "7%"),
        (5000, "#,##0", "5,000"),
        (True, "General", "TRUE"),
        (date(2025, 3, 4), "yyyy-mm-dd", "2025-03-04"),
        ("a_x000D_\nb", "General", "a\nb"),
    ],
)
def test_a_workbooks_value_is_the_text_that_it_shows(read, value, number_format, shown):
    (case,) = read(workbook(["input", "expected_text"], ["hi", value], B2=number_format))
    assert case["expected_text"] == shown


@pytest.mark.parametrize(
    ("key", "value", "number_format", "complaint"),
    [
        ("id", date(2025, 1, 2), "d-mmm", "a date"),
        ("id", 1.23456789012345e17, "0", "15 digits"),
        ("id", 1.234, "0.00", "not what the cell shows"),
        ("id", 5, '"$"0', "not what the cell shows"),
        ("id", "#REF!", "General", "the error #REF!"),
        ("id", "=1+1", "General", "no saved value"),
        ("timeout", date(2025, 5, 1), "d-mmm", "a number"),
        ("max_cost", 0.05, "0%", "percentage"),
    ],
)
def test_a_value_that_excel_changed_is_refused(read, key, value, number_format, complaint):
    with pytest.raises(ConfigError, match=f"c.xlsx, sheet Sheet, row 2, column B .*{complaint}"):
        read(workbook(["input", key], ["hi", value], B2=number_format))


def test_a_formula_gives_its_saved_value(read):
    book = workbook(["input", "max_tokens", "now"], ["hi", "=1+1", date(2025, 3, 4)])
    content = with_xml(book, b"<f>1+1</f>", b"<f>1+1</f><v>2</v>")
    assert read(content, "c.xlsx") == [
        {"input": "hi", "max_tokens": 2, "now": datetime(2025, 3, 4)}
    ]


def test_merged_cells_fill_their_rows_and_a_hidden_row_still_runs(read):
    book = workbook(["Cases"], ["input", "tags"], ["Refunds"], ["a", "money"], ["b"], ["c"])
    for cells in ("A1:B1", "A3:B3", "B4:B5"):
        book.active.merge_cells(cells)
    book.active.row_dimensions[6].hidden = True
    book.active["XFD1048576"].number_format = "0.00"
    assert [case.get("tags") for case in read(book)] == [["money"], ["money"], None]
    assert "row 3: not a case" in read.notes
    assert "row 6: hidden, but run" in read.notes


def test_a_cell_merged_across_two_keys_is_refused(read):
    book = workbook(["name", "input", "expected_text"], ["a", "hi"])
    book.active.merge_cells("B2:C2")
    with pytest.raises(ConfigError, match=r"row 2, column B .*merged"):
        read(book)


def test_each_visible_sheet_with_a_header_is_read(read):
    book = workbook(["How to fill this in"])
    for name in ("One", "Old", "二"):
        book.create_sheet(name).append(["input"])
        book[name].append([name])
    book["Old"].sheet_state = "hidden"
    assert read(book) == [{"input": "One"}, {"input": "二"}]
    assert "sheet Sheet: it has no column input" in read.notes
    assert "sheet Old: it is hidden" in read.notes
    book.create_sheet("Typo").append(["inptu", "expected_words"])
    with pytest.raises(ConfigError, match="sheet Typo, row 1, column A"):
        read(book)


def test_a_small_file_that_unpacks_to_too_much_is_refused(read):
    book, end = workbook(["input"], ["hi"]), b"</sheetData>"
    with pytest.raises(ConfigError, match="10,000,000 bytes"):
        read(with_xml(book, end, b'<row s="1"/>' * 1_000_000 + end), "c.xlsx")
    merged = b'<mergeCells><mergeCell ref="A3:Z9000"/></mergeCells>'
    with pytest.raises(ConfigError, match="100,000 merged"):
        read(with_xml(book, end, end + merged), "c.xlsx")
    with pytest.raises(ConfigError, match="10,000,000 bytes"):
        read(gzip.compress(b"\n" * 10_000_001, 1), "c.csv.gz")


def test_the_sample_in_the_docs_is_read_as_the_page_says(read):
    page = (Path(__file__).parents[2] / "docs/guides/spreadsheets.md").read_text("utf-8")
    first, second = read(page.split('```csv title="cases.csv"\n')[1].split("```")[0])
    assert first["expected_words"] == ["refund", "30 days"]
    assert second["input"] == "订单 4711 到哪了？"
    assert "ignored: E (Notes)" in read.notes


def test_the_report_says_what_was_ignored(gate, tmp_path):
    (tmp_path / "c.csv").write_text("input,expected_words,Owner\nhi,bye,Ann\n")
    stages = gate("answer = lambda message: message", {"cases": "c.csv"})
    assert "C (Owner)" in stages["environment"]["notes"][0]
    assert stages["cases"]["status"] == "failed"
