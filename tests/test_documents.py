import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.documents import read_documents

pytestmark = pytest.mark.filterwarnings("ignore:.*was read as")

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
@given(st.lists(st.text('ab ,;|\t\n"é\u2028', max_size=8)), st.sampled_from(",;\t|"))
def test_any_column_that_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(table(["first", *texts], separator), "utf-8")
    assert read_documents(path) == ["first", *(text.strip() for text in texts if text.strip())]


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
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: no column"),
        ("a.jsonl", '{"text": ["a"]}\n', "line 1: the column holds a list"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_documents(tmp_path / name)
