import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.documents import read_documents

DOCUMENTS = ["Café crème, 3 €", 'She said "hi"; he left', "=1+1", "007"]


def table(documents, separator=",", header=("id", "text")):
    text = io.StringIO()
    rows = [header, *([i, document][-len(header) :] for i, document in enumerate(documents))]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


FILES = {
    "a.txt": "\n\n".join(DOCUMENTS) + " \n",
    "a.csv": table(DOCUMENTS),
    "b.CSV": table(DOCUMENTS, ";", ("ID", " Text ")),
    "c.tsv": table(DOCUMENTS, "\t"),
    "title.csv": "Export of 2024, all rows\n,\n" + table(DOCUMENTS) + ",\n\n",
    "hint.csv": "sep=;\n" + table(DOCUMENTS, ";"),
    "one.csv": table(DOCUMENTS, ",", ["text"]),
    "one-semicolon.csv": table(DOCUMENTS, ";", ["text"]),
    "notes.csv": "# Exported: Jan 3, 2024\nSource: shop\n" + table(DOCUMENTS),
    "fence.csv": f"```csv\n{table(DOCUMENTS, ',', ['text'])}```\n",
    "web.txt": "\n".join(DOCUMENTS).replace(" €", "\xa0€"),
    "array.json": json.dumps([{"id": 0}, *({"text": text} for text in DOCUMENTS)], indent=2),
    "a.jsonl": "\n\n".join(json.dumps({"Text": text}, ensure_ascii=False) for text in [*DOCUMENTS, None]),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")],
)
def test_files_as_people_save_them_give_the_same_documents(name, encoding, newline, tmp_path):
    (tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    assert read_documents(tmp_path / name) == DOCUMENTS


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text('ab ,;|\t\n"é\u2028', max_size=8)), st.sampled_from(",;|"))
def test_any_column_that_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(table(["first", *texts], separator), "utf-8")
    assert read_documents(path) == ["first", *(text.strip() for text in texts if text.strip())]


@pytest.mark.parametrize(
    ("name", "content", "documents"),
    [
        ("a.tsv", 'id\ttext\n1\t"Hello" she said\n2\t"open\n3\t5" nail\n', ['"Hello" she said', '"open', '5" nail']),
        ("a.tsv", 'text\n"Hello" she said, twice\n', ['"Hello" she said, twice']),
        ("a.tsv", table(["a\nb", "c\td", "if x:\n\ty"], "\t"), ["a\nb", "c\td", "if x:\n\ty"]),
        ("a.csv", "text\none, two\nthree; four\n", ["one, two", "three; four"]),
        ("a.csv", "text,price\nTotal,1\na,2.5\nTotal,3.5\n,\n", ["Total", "a"]),
        ("a.csv", 'sep=,\nReport\n""\ntext\na\nTotal\n', ["a", "Total"]),
        ("a.csv", "id,text\n1,text\n2,caption\n", ["text", "caption"]),
        ("a.jsonl", '{"text": NaN}\n{"text": -Infinity}\n{"text": null}\n{"text": "NaN"}\n', ["NaN"]),
        ("a.jsonl", '{"caption": "a"}\n{"text": "b", "caption": "c"}\n{}\n{"Text": "d"}', ["b", "d"]),
        ("a.jsonl", '{"text": "half \\ud83d"}', ["half ?"]),
        ("a.txt", "\x1b[32mok\x1b[0m\n", ["\x1b[32mok\x1b[0m"]),
    ],
)
def test_awkward_cells_are_read_as_they_were_meant(name, content, documents, tmp_path):
    (tmp_path / name).write_text(content)
    assert read_documents(tmp_path / name) == documents


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("привет мир, как дела", "cp1251"),
        ("今日は良い天気です", "shift_jis"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("Café crème", "utf-16-le"),
        ("Café crème", "utf-32"),
        pytest.param("plain words " * 50_000 + "café", "utf-8", id="late accent"),
    ],
)
def test_the_encoding_is_detected(text, encoding, tmp_path):
    (tmp_path / "a.csv").write_text(table([text]), encoding)
    assert read_documents(tmp_path / "a.csv") == [text]


def test_a_named_column_and_encoding_are_used(tmp_path):
    (tmp_path / "a.csv").write_text("text,Тема\nno,привет\n", "cp1251")
    assert read_documents(tmp_path / "a.csv", "тема", "cp1251") == ["привет"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "\n \n", "holds no documents"),
        ("a.xlsx", "PK\3\4\0\0", "not a text"),
        ("a.csv", "id;body\n1;x\n", "--column chooses among 'id', 'body'"),
        ("a.csv", "id,text\n1,one\n2,two, three\n", "line 3 has more cells"),
        ("a.csv", 'id,text\n1,one\n2,"two\n3,three\n', "after line 2 is not closed"),
        ("a.csv", "text,text\na,b\n", "2 columns are named text"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "is not JSON.* line 3"),
        ("a.jsonl", '{"id": 1}\n{"body": "b"}\n', "--column chooses among 'id', 'body'"),
        ("a.json", '[{"text": "a"}, "b"]', "record 2 is not a JSON object"),
        ("a.csv", "", "it is empty"),
        ("a.csv", "id,type,body\n1,text,Hello\n2,image,A cat\n", "among 'id', 'type', 'body'"),
        ("a.csv", "Posts\n\nkey,type,body\n\na,text,Hello\n", "among 'key', 'type', 'body'"),
        ("a.csv", ",type,body\na,text,Hello\n", "among '', 'type', 'body'"),
        ("a.csv", "key, type, body\na,text,Hello\n", "among 'key', 'type', 'body'"),
        ("a.csv", "key;type;body\na;b;c,text,d\n", "among 'key', 'type', 'body'"),
        ("a.csv", "body\nhello\ntext\nbye\n", "among 'body'"),
        ("a.csv", "1,text,Hello\n2,image,A cat\n", "no column is named"),
        ("a.tsv", "key\ttype\tbody\na\ttext\tone, two, three, four\n", "among 'key', 'type', 'body'"),
        ("a.tsv", 'id\ttext\n1\ta\n2\t"b\n3\tc\n4\td"\n', "line 5 is ambiguous"),
        ("a.tsv", 'text\tid\n"a\t1\nb"\t2\n', "line 3 is ambiguous"),
        ("a.tsv", 'text\n"a\nb"\n', "line 3 is ambiguous"),
        ("a.tsv", 'id\ttitle\ttext\n1\t"a\tb"\n', "line 2 is ambiguous"),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n2\t"c" d\n', "after line 3 is not closed"),
        ("a.jsonl", '{"text": ["a"]}\n', "record 1: the column holds a list"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_documents(tmp_path / name)
