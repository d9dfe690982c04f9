"""Text that is safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, which could come from a file and act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
