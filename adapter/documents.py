"""Read documents from text, CSV, TSV, JSON and JSON Lines files, as editors and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from chardet import EncodingEra, detect

Columns = Sequence[Sequence[str]]  # each column is given as the names that it may have
TEXT_COLUMNS = ("text", "document", "content", "sentence", "caption")
SEPARATORS = "\x1f,;\t|"  # no ordinary text holds the first, so it keeps the lines of a single column whole
# What is surely not the header: comments, Excel's `sep=` line, and prose above a blank row.
TITLES = re.compile(r'\A(?:(?:# .*|sep=.)\n|(?:[^,;\t|\n]|, )*[,;\t|]*\n[,;\t|"]*\n)*+')
TOTALS = re.compile(r"(grand )?totals?:?\t[\W\d]*", re.IGNORECASE)  # a spreadsheet's sums, joined by tabs
HEADER_ROWS = 50  # how far down the header may stand


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, with Unix line ends, and without the code fence that a copy from a README has."""
    data, era = path.read_bytes(), EncodingEra.MODERN_WEB
    encoding = encoding or detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not a text file, or it needs another --encoding: {error}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not a text file: it holds NUL characters")
    return re.sub(r"\A```\w*(\n.*\n)```\s*\Z", r"\1", text, flags=re.DOTALL)


def read_documents(path: Path, column: str | None = None, encoding: str | None = None) -> list[str]:
    """The documents that are not blank: a column of a table, or any other file's lines."""
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson", ".json"):
        texts = [text for (text,) in read_columns(path, [[column] if column else TEXT_COLUMNS], encoding)]
    elif column:
        raise ValueError(f"{path} has no columns: only .csv, .tsv, .jsonl, .ndjson and .json files do")
    else:
        texts = [line.strip() for line in read_text(path, encoding).split("\n")]
    if not any(texts):
        raise ValueError(f"{path} holds no documents")
    return [re.sub("[\xa0\u202f]", " ", text) for text in texts if text]  # no-break spaces come from web pages


def read_columns(path: Path, columns: Columns, encoding: str | None = None) -> list[list[str]]:
    """The cells of `columns` in each row."""
    text, suffix = read_text(path, encoding), path.suffix.lower()
    rows = _json_rows(text, columns) if "json" in suffix else _csv_rows(text, columns, suffix == ".tsv")
    try:  # half of an escaped emoji is valid JSON, but no tokeniser or terminal takes it
        return [[cell.strip().encode(errors="replace").decode() for cell in row] for row in rows]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON or JSON Lines: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _find(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """The positions of the first of `names` that the header has. Case and spaces count only between look-alikes."""
    for name in names:
        if alike := [i for i, cell in enumerate(header) if cell.strip().casefold() == name.strip().casefold()]:
            return [i for i in alike if header[i] == name] or alike
    return []


def _absent(header: Sequence[str], columns: Columns) -> ValueError:
    names = " or ".join(next((names for names in columns if not _find(header, names)), columns[0]))
    listed = ", ".join(f"{cell!r:.30}" for cell in header[:30])
    return ValueError(f"no column is named {names}; --column chooses among {listed}" if header else "it is empty")


def _json_rows(text: str, columns: Columns) -> Iterator[list[str]]:
    """Read one object after another, or arrays of them. A key that is missing, null or NaN gives a blank cell."""
    decoder, records, end = json.JSONDecoder(parse_constant=lambda _: None), [], 0
    while start := re.compile(r"[^\s\ufeff]").search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        records += value if isinstance(value, list) else [value]
    if stray := next((number for number, record in enumerate(records, 1) if not isinstance(record, dict)), 0):
        raise ValueError(f"record {stray} is not a JSON object")
    keys = list({key: None for record in records for key in record})
    if not all(chosen := [[keys[i] for i in _find(keys, names)] for names in columns]):
        raise _absent(keys, columns)
    for number, record in enumerate(records, 1):
        cells = [next((list(record.values())[i] for i in _find(list(record), names)), None) for names in chosen]
        if any(isinstance(cell, dict | list) for cell in cells):
            raise ValueError(f"record {number}: the column holds a list or an object, not text")
        yield ["" if cell is None else str(cell) for cell in cells]


def _width(row: Sequence[str]) -> int:
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def _header(head: str, columns: Columns) -> tuple[int, str, list[str]]:
    """The header's row number, separator and cells. It names the columns, and is wider than the notes above it."""
    readers = (csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True) for separator in SEPARATORS)
    titles, above = "".join(TITLES.findall(head)).count("\n"), [[""]]
    for number, splits in enumerate(islice(zip_longest(*readers, fillvalue=[]), HEADER_ROWS)):
        for separator, row in sorted(zip(SEPARATORS, splits, strict=True), key=lambda pair: -_width(pair[1])):
            if _width(row) > max(map(_width, above)) and not row[0].isdecimal() and all(_find(row, c) for c in columns):
                return number, separator, row
        above += [max(splits, key=_width)] if number >= titles else []
    raise _absent(max([[], *above], key=lambda row: min(_width(row), 2)), columns)


def _csv_rows(text: str, columns: Columns, is_tsv: bool) -> Iterator[list[str]]:
    """A TSV's quotes are plain text if they do not pair up. Where they could be either, it is an error."""
    csv.field_size_limit(2**31 - 1)
    number, separator, header = _header(text[: 2**20], columns)
    width, rows, positions = _width(header), [], [_find(header, names) for names in columns]
    if twice := max(positions, key=len)[1:]:
        raise ValueError(f"{len(twice) + 1} columns are named {header[twice[0]]}")
    is_tsv = separator == "\t" or (is_tsv and width == 1)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            rows.append((reader.line_num, row))
    except csv.Error as error:
        last, rows = rows[-1][0] if rows else 0, list(enumerate((s.split(separator) for s in text.split("\n")), 1))
        if not is_tsv or any(len(row) == _width(row) == 1 < width for _, row in rows[number:]):
            raise ValueError(f"a quoted cell after line {last} is not closed properly ({error})") from None
    end = next(line for line, row in reversed(rows) if _width(row))
    for line, row in rows[number + 1 :]:
        if _width(row) > width:
            raise ValueError(f"line {line} has more cells than the header's {width}")
        for cell in row if is_tsv else ():
            tabs = ["\t" in part.lstrip() or width == 1 for part in cell.split("\n") if part.strip()]
            if sum(tabs) >= len(tabs) - 1 > 0 or ("\t" in cell and len(row) < width):
                raise ValueError(f"line {line} is ambiguous: its quote may be text, or close a cell. Save it as CSV")
        if line < end or not TOTALS.fullmatch("\t".join(row)):
            yield [row[i] if i < len(row) else "" for (i,) in positions]
