"""`read_table`: any usual table file, as people save it, to a typed DataFrame."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from deepkernels.runtime.errors import InputError, check_choice, listed, warn
from deepkernels.runtime.files import PathLike, about
from deepkernels.table_io import arff, grids, records, sheets, sources
from deepkernels.table_io.cells import Format, name_key
from deepkernels.table_io.columns import CONVENTIONS, Cells
from deepkernels.table_io.frames import Hints, read_columns
from deepkernels.table_io.framing import distinct_names, find_table

_FORMATS = "deepkernels.formats"  # The key in `DataFrame.attrs` that carries formats to `fit`.
_SPREADSHEET_MARKS = (sources.ZIP, b"\xd0\xcf\x11\xe0")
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
    """A file's cells, not yet typed, indexed by their line or row in the file.

    `encoding` is empty for Unicode, and `weights` are those that an ARFF file gives its rows.
    """

    cells: pd.DataFrame
    has_header: bool
    options: ReadOptions
    declared: dict[str, Format] = field(default_factory=dict)
    proven_decimal: str = ""
    usual_decimal: str = "."
    encoding: str = ""
    weights: pd.Series | None = None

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
        frame.attrs[_FORMATS] = json.dumps({name: vars(form) for name, form in found.items()})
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
    described = json.loads(frame.attrs.get(_FORMATS, "{}"))
    return {
        name: Format(**form | {"words": tuple(form["words"])}) for name, form in described.items()
    }


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Map wanted names to present ones: exactly, or else ignoring case and stray spaces."""
    exact = set(present)
    missing = [name for name in wanted if name not in exact]
    matches = {name: name for name in wanted if name in exact}
    loose = {name_key(name): name for name in sorted(exact - set(matches)) if missing}
    return matches | {name: loose[name_key(name)] for name in missing if name_key(name) in loose}


def read_raw(
    path: PathLike,
    options: ReadOptions,
    wanted: Collection[str] = (),
    *,
    keep_blank_rows: bool = False,
) -> RawTable:
    """Read a file's cells. Names that are `wanted` help to find the sheet and the header."""
    check_choice("decimal", options.decimal, (None, *CONVENTIONS["number"]))
    check_choice("date_order", options.date_order, (None, *CONVENTIONS["date"], "ymd"))
    keys, encoding = {name_key(name) for name in wanted}, ""
    with about(path):
        content = sources.content_of(path)
        if (frame := records.binary(content, options.encoding)) is not None:
            return RawTable(records.flattened(frame, keys), True, options)
        if content.startswith(_SPREADSHEET_MARKS):
            grid = sheets.spreadsheet(content, options.sheet, keys)
        else:
            text, encoding = sources.decode(content, options.encoding)
            if records.is_json(text):
                cells = records.flattened(records.json_records(text), keys)
                return RawTable(cells, True, options, encoding=encoding)
            if arff.is_arff(text):
                cells, declared, weights = arff.read(text)
                return RawTable(cells, True, options, declared, encoding=encoding, weights=weights)
            if sheets.is_html(text):
                grid = sheets.html(text, options.sheet, keys)
            else:
                grid = grids.delimited(text, options.separator)
        cells, has_header = find_table(grid, options.header, keys, keep_blank_rows)
        if not has_header:
            cells = cells.loc[:, (cells != "").any()] if len(wanted) < 2 else cells
            cells = cells.set_axis(distinct_names([""] * cells.shape[1]), axis=1)
        if cells.empty:
            raise InputError("It has a header but no rows.")
    marks = _decimal_marks(cells, grid.separator)
    return RawTable(cells, has_header, options, {}, *marks, encoding=encoding)


def _decimal_marks(cells: pd.DataFrame, separator: str | None) -> tuple[str, str]:
    """Return the decimal mark that the file's columns prove, and the one to assume otherwise."""
    sample = cells.iloc[:_SAMPLE_FOR_DECIMAL_MARK, :_SAMPLE_FOR_DECIMAL_MARK].astype(object)
    columns = (Cells(column) for _, column in sample.items())
    numbers = {found: form for found in columns if (form := found.guess()).kind == "number"}
    marks = {found.evidence(form) for found, form in numbers.items()} - {""}
    # Semicolons usually go with decimal commas, so there 1.234 or 1,234 alone proves nothing.
    has_commas = any("," in str(cell) for found in numbers for cell in found.column.tolist())
    is_doubtful = separator == ";" or (has_commas and separator != ",")
    return marks.pop() if len(marks) == 1 else "", "" if is_doubtful else "."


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
    """Read a table file into a typed DataFrame.

    It may be delimited text, a spreadsheet (xlsx, xls, ods), an HTML table, JSON Lines, ARFF,
    Parquet, Feather, or a Stata, SPSS or SAS file; plain, or packed by gzip, bzip2, xz or zip. The
    format is found from the content. Titles, totals, blank rows and blank columns are left out.
    Columns become floats, dates, times or text, with missing values as NaN, NaT or None. Without a
    header they are named `column_1`, `column_2` and so on. Every argument is found out if it is
    None; where the file leaves real doubt, the error names the one that settles it.

    Args:
        path: The file, or `"-"` for standard input.
        sheet: The sheet of a spreadsheet, or the number of a table on an HTML page.
        separator: One character, `"tab"` or `"space"`.
        encoding: A codec's name, such as `"cp1250"`.
        header: Whether the first row holds names.
        decimal: `"."` or `","`.
        date_order: `"dmy"`, `"mdy"` or `"ymd"`.
        like: A fitted `NTKClassifier` or `NTKRegressor`, whose column types and date order apply.
            A row without any value then keeps its place.

    Raises:
        InputError: If the file cannot be read, or could be read in two ways.
    """
    known: dict[str, Format] = {} if like is None else like.encoder_.formats()
    options = ReadOptions(sheet, separator, encoding, header, decimal, date_order)
    table = read_raw(path, options, known, keep_blank_rows=like is not None)
    if table.weights is not None and like is None:
        warn(f"{path} gives its rows weights. `deepkernels fit` uses them; this table lacks them.")
    with about(path):
        if known:
            table = named_by_position(table, [list(known)])
        return table.typed(known).reset_index(drop=True)
