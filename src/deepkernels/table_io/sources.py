"""A table's bytes and text, from a file, a pipe or an archive, and the limits on its size."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from deepkernels.runtime import limits, memory
from deepkernels.runtime.errors import InputError, listed
from deepkernels.runtime.files import PathLike, existing_file

ZIP = b"PK\x03\x04"
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, b"\xfd7zXZ": lzma}
_WORKBOOK_PARTS = {"[Content_Types].xml", "META-INF/manifest.xml"}
_MOST_WRAPPINGS = 3
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# A table has few words to go by. With cp1250 or Big5 on offer too, £ is read as Ł and °C as 蚓.
_CODE_PAGES = ["cp1252", "cp1251", "cp932", "gb18030", "euc-kr"]
# Colour codes and the end mark of DOS occur in text, but chardet takes them for signs of binary.
_HIDE_CONTROLS = bytes.maketrans(b"\a\b\x1a\x1b", b"    ")
# The bytes of memory that reading takes at the least.
_PER_BYTE, _PER_CELL, _PER_ROW = 12, 32, 150


def check_size(rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table of this shape, or of `size` unpacked bytes, before it is built."""
    limits.check(rows, limits.ROWS, "Rows")
    limits.check(columns, limits.COLUMNS, "Columns")
    needed = max(rows * (_PER_ROW + _PER_CELL * columns), _PER_BYTE * size)
    shape = f" as {rows:,} rows of {columns:,} columns" if rows and columns else ""
    memory.require(needed, f"Reading it{shape}", "Use fewer rows or columns.")


@contextmanager
def opening(what: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an `InputError`."""
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit, Warning):
        raise
    except MemoryError as error:
        raise InputError("Reading it needs more memory than is free. Use fewer rows.") from error
    except BaseException as error:  # The panics of readers in Rust are no Exception.
        raise InputError(f"It is not {what} that can be opened: {error}") from error


def content_of(path: PathLike) -> bytes:
    """Return the unpacked bytes of a file, or of standard input for `-`."""
    if os.fspath(path) == "-":
        content = _all_of(sys.stdin.buffer)
    else:
        file = Path(path) if Path(path).is_fifo() else existing_file(path)
        check_size(size=file.stat().st_size)
        with file.open("rb") as stream:
            content = _all_of(stream)
    for _ in range(_MOST_WRAPPINGS + 1):
        with opening("a spreadsheet or an archive"):
            if (packed := _packed_stream(content)) is None:
                return content
            content = _all_of(packed)
    raise InputError(f"It is packed more than {_MOST_WRAPPINGS} times over. Unpack it first.")


def _all_of(stream: Any) -> bytes:
    """Read to the end, or to the limit: a pipe declares no size, and an archive's may be false."""
    content = io.BytesIO()
    while part := stream.read(2**24):
        check_size(size=content.tell() + len(part))
        content.write(part)
    return content.getvalue()


def _packed_stream(content: bytes) -> Any:
    """Return the stream that compressed bytes hold, or None if they are not compressed."""
    if not content.startswith(ZIP):
        methods = (method for mark, method in _COMPRESSIONS.items() if re.match(mark, content))
        return next((method.open(io.BytesIO(content)) for method in methods), None)
    archive = zipfile.ZipFile(io.BytesIO(content))
    if _WORKBOOK_PARTS.intersection(archive.namelist()):
        return None
    files = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^./]", name)]
    tables = [name for name in files if not re.search(r"(?i)(^|/)(readme|licen[cs]e)", name)]
    if len(tables) != 1:
        raise InputError(f"The archive must hold one table, not [{listed(files)}]. Unpack it.")
    check_size(size=archive.getinfo(tables[0]).file_size)
    return archive.open(tables[0])


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text, and the name of its encoding unless that is Unicode."""
    encoding = encoding or chardet.detect(
        content.translate(_HIDE_CONTROLS),
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE + _CODE_PAGES,
    ).get("encoding")
    if encoding is None:
        raise InputError(
            "It is not text in a usual encoding, or a table in a known format. If it is text, "
            "name its encoding with --encoding."
        )
    try:
        text, name = content.decode(encoding), codecs.lookup(encoding).name
    except (LookupError, UnicodeError) as error:
        raise InputError(f"It cannot be read as {encoding} ({error}); see --encoding.") from error
    is_unicode = name.startswith(("utf", "ascii"))
    return text.removeprefix("\ufeff").replace("\0", ""), "" if is_unicode else name
