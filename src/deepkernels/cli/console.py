"""What the commands say: results on standard output, everything else on standard error."""

import typer


def say(text: str) -> None:
    typer.echo(_printable(text), err=True)


def show(lines: dict[str, str]) -> None:
    """Print labelled lines, aligned. Empty ones are left out."""
    width = max(len(label) for label, text in lines.items() if text)
    for label, text in lines.items():
        if text:
            typer.echo(_printable(f"{label:<{width}}  {text}"))


def show_rows(rows: list[list[str]]) -> None:
    for row in rows:
        typer.echo("\t".join(map(_printable, row)))


def _printable(text: str) -> str:
    """Keep control characters in a file's cells from acting on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
