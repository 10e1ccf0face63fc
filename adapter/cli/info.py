"""`lsh-adapter info`."""

import json

import typer

from adapter.cli.common import IndexFile, Json, printable
from adapter.library.saved import Library


def info(path: IndexFile, as_json: Json = False) -> None:
    """Describe a saved index."""
    library = Library(path)
    index, mask, layout, prompts = library.index, library.mask, library.layout, library.encoding.prompts
    facts = {
        "vectors": index.ntotal,
        "dimensions": index.d,
        "metric": layout.metric,
        "storage": layout.storage,
        "recall": index.recall,
        "model": library.encoding.model or (mask and mask.model),
        "query prompt": prompts.get("query") or None,
        "document prompt": prompts.get("document") or None,
        "source": library.source and str(library.source),
        "kept dimensions": mask and mask.d_out,
        "folded": mask and mask.folded,
        "rescore": mask and index.rescore,
        "file bytes": path.stat().st_size,
    }
    if as_json:
        typer.echo(json.dumps({name.replace(" ", "_"): value for name, value in facts.items()}, indent=2))
        return
    for name, value in facts.items():
        if value is not None:
            typer.echo(f"{name:<16} {printable(str(value))}")
