"""Read documents from text, CSV and JSON Lines files, as editors and spreadsheets save them."""

import csv
import io
import json
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

TEXT_COLUMNS = ("text", "document", "content", "sentence", "caption")  # tried when none is named
SEPARATORS = ",;\t|"
HEADER_ROWS = 50  # a title and notes may stand above the header
MAX_FILE_BYTES = 2**31 - 1


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, with Unix line ends."""
    from ftfy import guess_bytes

    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of 2 GiB")
    try:
        text, used = (path.read_bytes().decode(encoding), encoding) if encoding else guess_bytes(path.read_bytes())
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as text: {error}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not a text, CSV or JSON Lines file, or it needs --encoding")
    if not encoding and not used.startswith("utf"):
        warnings.warn(f"{path} was read as {used.removeprefix('sloppy-')}; --encoding overrides", stacklevel=2)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_documents(path: Path, column: str | None = None, encoding: str | None = None) -> list[str]:
    """The documents that are not blank: a column of a CSV or JSON Lines file, or any other file's lines."""
    if is_table(path):
        texts = [text for (text,) in read_columns(path, [[column] if column else TEXT_COLUMNS], encoding)]
    elif column:
        raise ValueError(f"{path} has no columns: only .csv, .tsv, .jsonl, .ndjson and .json files do")
    else:
        texts = [line.strip() for line in read_text(path, encoding).split("\n")]
    if not any(texts):
        raise ValueError(f"{path} holds no documents")
    return [text for text in texts if text]


def is_table(path: Path) -> bool:
    """Whether the file's name says that it has columns."""
    return path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


def read_columns(path: Path, columns: Sequence[Sequence[str]], encoding: str | None = None) -> list[list[str]]:
    """The cells of `columns` in each row. Each column is given as the names that it may have."""
    read = _json_rows if "json" in path.suffix.lower() else _csv_rows
    text = read_text(path, encoding)
    try:
        return [[cell.strip() for cell in row] for row in read(text, columns)]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _find(header: Sequence[str], columns: Sequence[Sequence[str]]) -> list[int]:
    """The position of each column. Letter case and outer spaces count only between look-alikes."""
    positions = []
    for names in columns:
        for name in names:
            alike = [i for i, cell in enumerate(header) if cell.strip().casefold() == name.strip().casefold()]
            if alike := [i for i in alike if header[i] == name] or alike:
                break
        else:
            listed = ", ".join(f"{cell!r:.30}" for cell in header[:12])
            raise KeyError(f"no column is named {' or '.join(names)}; --column chooses among {listed}")
        if len(alike) > 1:
            raise ValueError(f"{len(alike)} columns are named {name}")
        positions += alike
    return positions


def _json_rows(text: str, columns: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict):
                raise ValueError("it is not a JSON object")
            keys = list(record)
            values = [record[keys[i]] for i in _find(keys, columns)]
            if any(isinstance(value, dict | list) for value in values):
                raise ValueError("the column holds a list or an object, not text")
        except (json.JSONDecodeError, RecursionError):
            raise ValueError(f"line {number} is not JSON: JSON Lines has one object on each line") from None
        except (KeyError, ValueError) as error:
            raise ValueError(f"line {number}: {error.args[0]}") from None
        # Half of an escaped emoji is valid JSON, but no tokeniser or terminal takes it.
        yield ["" if value is None else str(value).encode(errors="replace").decode() for value in values]


def _csv_rows(text: str, columns: Sequence[Sequence[str]]) -> list[list[str]]:
    """Split by the separator that gives the widest header; among equals, the first that fits every row."""
    csv.field_size_limit(MAX_FILE_BYTES)
    headers, absent = [], (0, "it is empty")
    for separator in SEPARATORS:
        for row_number, row in enumerate(islice(_reader(text, separator), HEADER_ROWS)):
            width = max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)
            try:
                headers.append((row_number, -width, separator, _find(row, columns)))
                break
            except KeyError as error:
                absent = max(absent, (width, error.args[0]), key=lambda pair: pair[0])
    if not headers:
        raise ValueError(absent[1])
    row_number, negative_width = min(headers)[:2]
    errors = []
    for *place, separator, positions in headers:
        if place == [row_number, negative_width]:
            try:
                return list(_body(text, separator, row_number, -negative_width, positions))
            except ValueError as error:
                errors.append(error)
    raise errors[0]


def _reader(text: str, separator: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _body(text: str, separator: str, header: int, width: int, positions: list[int]) -> Iterator[list[str]]:
    reader = _reader(text, separator, strict=True)
    line = 1
    try:
        for row in islice(reader, header + 1, None):
            if any(cell.strip() for cell in row[width:]):
                raise ValueError(f"line {reader.line_num} has more cells than the header's {width}")
            yield [row[i] if i < len(row) else "" for i in positions]
            line = reader.line_num
    except csv.Error as error:
        raise ValueError(f"a quoted cell after line {line} is not closed properly ({error})") from None
