"""`lsh-adapter duplicates`."""

import json
from typing import Annotated

import typer

from adapter.cli.common import Html, IndexFile, Json, say
from adapter.cli.contact_sheet import ContactSheet
from adapter.cli.results import results_of
from adapter.library.duplicates import duplicate_groups
from adapter.library.encoding import TEXT_MODEL
from adapter.library.saved import Library

THRESHOLD = 0.95  # for photos, and for the default text model: docs/command-line.md says what it finds
STRICT_THRESHOLD = 0.98  # some text models, such as e5, give even unrelated texts high cosines


def duplicates(
    path: IndexFile,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The least cosine between near-identical items.",
            show_default=f"{THRESHOLD} for photos and MiniLM, or else {STRICT_THRESHOLD}",
        ),
    ] = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """List groups of near-identical photos or texts, largest first. It needs no model, and deletes nothing."""
    if threshold is not None and not 0 < threshold <= 1:
        raise ValueError(f"--threshold is a cosine above 0 and at most 1, got {threshold}")
    library = Library(path)
    library.check_usable()
    is_measured = library.kind == "images" or library.encoding.model == TEXT_MODEL
    threshold = threshold or (THRESHOLD if is_measured else STRICT_THRESHOLD)
    sheet = ContactSheet(html, f"Duplicates in {path.name}", library) if html else None
    groups = [results_of(library, group) for group in duplicate_groups(library, threshold)]
    if as_json:
        typer.echo(json.dumps([[result._asdict() for result in group] for group in groups], indent=2))
    elif groups:
        typer.echo("\n\n".join("\n".join(result.line for result in group) for group in groups))
    count = f"{len(groups):,} group{'' if len(groups) == 1 else 's'}"
    say(f"Found {count} of {library.kind} with a cosine of {threshold} or more.")
    if sheet:
        for number, group in enumerate(groups, 1):
            sheet.add(f"Group {number:,}: {len(group):,} {library.kind}", group)
        sheet.write()
