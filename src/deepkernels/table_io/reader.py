"""`read_table`: any usual table file, as people save it, to a typed DataFrame."""

import json
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from deepkernels.runtime import limits, memory
from deepkernels.runtime.errors import InputError, check_choice, listed
from deepkernels.runtime.files import PathLike, about, existing_file
from deepkernels.table_io import grids
from deepkernels.table_io.cells import name_key
from deepkernels.table_io.columns import CONVENTIONS, Cells, Format, Hints, read_columns
from deepkernels.table_io.framing import distinct_names, find_table

_FORMATS = "deepkernels.formats"  # The key in `DataFrame.attrs` that carries formats to `fit`.
_SPREADSHEET_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MEMORY_PER_BYTE = 20
_SAMPLE_FOR_DECIMAL_MARK = 500


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say about a file; see `read_table`."""

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class RawTable:
    """A file's cells, not yet typed, indexed by their line or row in the file."""

    cells: pd.DataFrame
    has_header: bool
    options: ReadOptions
    declared: dict[str, Format]
    proven_decimal: str = ""
    usual_decimal: str = "."

    def typed(
        self, known: dict[str, Format], names: Iterable[str] | None = None, *, strict: bool = False
    ) -> pd.DataFrame:
        """Return the named columns, typed. `known` formats are matched as names are."""
        matched = match_names(known, self.cells.columns)
        formats = self.declared | {found: known[name] for name, found in matched.items()}
        chosen = {"number": self.options.decimal or "", "date": self.options.date_order or ""}
        hints = Hints(chosen, self.proven_decimal, self.usual_decimal)
        cells = self.cells if names is None else self.cells[list(names)]
        frame, found = read_columns(cells, formats, hints, strict=strict)
        # As one string, since pandas copies the attributes deeply for every column it hands out.
        frame.attrs[_FORMATS] = json.dumps({name: astuple(form) for name, form in found.items()})
        return frame

    def typed_like(self, known: dict[str, Format]) -> pd.DataFrame:
        """Return every column: typed if it is `known`, and otherwise as text, which cannot fail."""
        matched = match_names(known, self.cells.columns)
        if not matched and len(known) == self.cells.shape[1]:  # A model from an array has no names.
            matched = dict(zip(known, self.cells.columns, strict=True))
        as_text = dict.fromkeys(self.cells.columns, Format("text"))
        return self.typed(as_text | {found: known[name] for name, found in matched.items()})


def formats_of(frame: pd.DataFrame) -> dict[str, Format]:
    """Return the formats in which a frame's columns were read from their file, if they were."""
    return {
        name: Format(*form) for name, form in json.loads(frame.attrs.get(_FORMATS, "{}")).items()
    }


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Map wanted names to present ones: exactly, or else ignoring case and stray spaces."""
    exact = set(present)
    missing = [name for name in wanted if name not in exact]
    matches = {name: name for name in wanted if name in exact}
    loose = {name_key(name): name for name in sorted(exact - set(matches))}
    return matches | {name: loose[name_key(name)] for name in missing if name_key(name) in loose}


def read_raw(path: PathLike, options: ReadOptions, wanted: Collection[str] = ()) -> RawTable:
    """Read a file's cells. Names that are `wanted` help to find the sheet and the header."""
    check_choice("decimal", options.decimal, (None, *CONVENTIONS["number"]))
    check_choice("date_order", options.date_order, (None, *CONVENTIONS["date"]))
    file, keys = existing_file(path), {name_key(name) for name in wanted}
    with about(path):
        size = file.stat().st_size
        memory.require(_MEMORY_PER_BYTE * size, "Reading it", "Split it, or use fewer rows.")
        with file.open("rb") as stream:
            mark = stream.read(4)
        if mark == b"PAR1":
            return RawTable(_parquet(file), True, options, {})
        header, nominal = options.header, list[str]()
        if mark in _SPREADSHEET_MARKS:
            grid = grids.spreadsheet(file, options.sheet, keys)
        elif grids.is_arff(text := grids.decode(file.read_bytes(), options.encoding)):
            (grid, nominal), header = grids.arff(text), True
        else:
            grid = grids.delimited(text, options.separator)
        cells, has_header = find_table(grid, header, keys)
        if not has_header:
            cells = cells.loc[:, (cells != "").any()] if len(wanted) < 2 else cells
            cells = cells.set_axis(distinct_names([""] * cells.shape[1]), axis=1)
        if cells.empty:
            raise InputError("It has a header but no rows.")
    declared = dict.fromkeys(nominal, Format("text"))
    return RawTable(cells, has_header, options, declared, *_decimal_marks(cells, grid.separator))


def _decimal_marks(cells: pd.DataFrame, separator: str | None) -> tuple[str, str]:
    """Return the decimal mark that the file's columns prove, and the one to assume otherwise."""
    sample = cells.iloc[:_SAMPLE_FOR_DECIMAL_MARK, :_SAMPLE_FOR_DECIMAL_MARK]
    columns = [Cells(name, column) for name, column in sample.items()]
    numbers = [column for column in columns if column.kind() == "number"]
    marks = {column.evidence("number") for column in numbers} - {""}
    # Semicolons usually go with decimal commas, so there 1.234 or 1,234 alone proves nothing.
    has_commas = any(sample[c.name].astype(str).str.contains(",").any() for c in numbers)
    is_doubtful = separator == ";" or (has_commas and separator != ",")
    return marks.pop() if len(marks) == 1 else "", "" if is_doubtful else "."


def _parquet(file: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        shape = pyarrow.parquet.read_metadata(file)
        limits.check(shape.num_rows, limits.ROWS, "Rows")
        limits.check(shape.num_columns, limits.COLUMNS, "Columns")
        memory.require(24 * shape.num_rows * shape.num_columns, "Reading it", "Use fewer rows.")
        frame = pd.read_parquet(file)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"It is not a Parquet file that can be opened: {error}") from error
    if frame.empty:
        raise InputError("It has no rows.")
    frame = frame.reset_index(drop=not any(frame.index.names))
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return frame.set_axis(distinct_names(list(frame.columns)), axis=1)


def named_by_position(table: RawTable, layouts: list[list[str]]) -> RawTable:
    """Give a table with no header the first list of names that is as long as its rows."""
    if table.has_header:
        return table
    for cells in table.cells, table.cells.loc[:, (table.cells != "").any()]:
        for names in layouts:
            if len(names) == cells.shape[1]:
                return replace(table, cells=cells.set_axis(names, axis=1), has_header=True)
    raise InputError(
        f"It has no header and {table.cells.shape[1]} columns, but the model was fitted on "
        f"{len(layouts[0])}: {listed(layouts[0])}. Add a header row, or pass --header if it "
        "has one."
    )


def read_table(
    path: PathLike,
    *,
    sheet: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    like: Any = None,
) -> pd.DataFrame:
    """Read delimited text, xlsx, xls, ods, ARFF or Parquet into a typed DataFrame.

    The format is found from the content. Titles, totals, blank rows and blank columns are left
    out. Columns become floats, dates, times or text, with gaps as NaN, NaT or None. Without a
    header they are named `column_1`, `column_2` and so on. Every argument is found out if it is
    None; where the file leaves real doubt, the error names the one that settles it.

    Args:
        path: The file.
        sheet: The sheet of a spreadsheet.
        separator: One character, `"tab"` or `"space"`.
        encoding: A codec's name, such as `"cp1250"`.
        header: Whether the first row holds names.
        decimal: `"."` or `","`.
        date_order: `"dmy"` or `"mdy"`.
        like: A fitted `NTKClassifier` or `NTKRegressor`, whose column types and date order apply.

    Raises:
        InputError: If the file cannot be read, or could be read in two ways.
    """
    known: dict[str, Format] = {} if like is None else like.encoder_.formats()
    options = ReadOptions(sheet, separator, encoding, header, decimal, date_order)
    table = read_raw(path, options, known)
    with about(path):
        if known:
            table = named_by_position(table, [list(known)])
        return table.typed(known).reset_index(drop=True)
