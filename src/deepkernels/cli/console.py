"""What the commands say: results on standard output, everything else on standard error."""

import typer

from deepkernels.runtime.text import printable


def say(text: str) -> None:
    typer.echo(printable(text), err=True)


def show(lines: dict[str, str]) -> None:
    """Print labelled lines, aligned. Empty ones are left out."""
    width = max(len(label) for label, text in lines.items() if text)
    for label, text in lines.items():
        if text:
            indented = text.replace("\n", "\n" + " " * (width + 2))
            typer.echo(printable(f"{label:<{width}}  {indented}"))


def show_rows(rows: list[list[str]]) -> None:
    for row in rows:
        typer.echo("\t".join(map(printable, row)))
