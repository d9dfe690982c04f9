"""Workbooks and HTML pages as grids: the choice of a sheet, merged cells, and declared sizes."""

import io
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

import lxml.html
import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from deepkernels.runtime.errors import InputError, listed
from deepkernels.table_io.cells import name_key
from deepkernels.table_io.grids import Grid, grid_of
from deepkernels.table_io.sources import ZIP, check_size, opening

# The first and last (row, column) of each merged range.
Merges = list[tuple[tuple[int, int], tuple[int, int]]]
Sheet = tuple[list[list[Any]], Merges]

_ROWS_TO_LOOK_AT = 200
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["']([A-Z]+)(\d+)[^<>]*(?<!/)>(?!</)""")
_SHARED_CELL = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d+)""")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def spreadsheet(content: bytes, name: str | None, wanted: set[str]) -> Grid:
    """Return the named sheet, or the only visible one with a table. `wanted` names break a tie."""
    with opening("a spreadsheet"):
        merges = _survey(zipfile.ZipFile(io.BytesIO(content))) if content.startswith(ZIP) else {}
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        found = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = [sheet.name for sheet in found if sheet.visible == SheetVisibleEnum.Visible]
        sheets: dict[str, Sheet] = {}
        for title in _named(book.sheet_names, name) if name else visible or book.sheet_names:
            sheet = book.get_sheet_by_name(title)
            check_size(*(last + 1 for last in sheet.end or ()))
            ranges = sheet.merged_cell_ranges or merges.get(title, [])
            sheets[title] = sheet.to_python(skip_empty_area=False), ranges
    return _chosen(sheets, wanted)


def _survey(archive: zipfile.ZipFile) -> dict[str, Merges]:
    """Refuse a workbook that would not fit: calamine fills each sheet's bounding box at once.

    Returns:
        The merged ranges of OpenDocument sheets, which calamine does not give.
    """
    check_size(size=sum(part.file_size for part in archive.infolist()) // 4)  # Most is markup.
    lengths, uses, merges = [], list[int](), {}
    for part in archive.infolist():
        xml = archive.open(part).read(part.file_size) if part.filename.endswith(".xml") else b""
        if part.filename == "content.xml":
            merges = _survey_open_document(xml)
        elif part.filename.lower().endswith("sharedstrings.xml"):
            lengths = list(map(len, re.split(rb"<(?:\w+:)?si\b", xml)[1:]))
        elif places := _FILLED_CELL.findall(xml):
            letters = max({letters for letters, _ in places}, key=lambda text: (len(text), text))
            width = sum((code - 64) * 26**power for power, code in enumerate(letters[::-1]))
            check_size(max(int(row) for _, row in places), width)
        uses += map(int, _SHARED_CELL.findall(xml))
    # Each use of a shared string becomes a copy.
    check_size(size=sum(lengths[use] for use in uses if use < len(lengths)) // 4)
    return merges


def _survey_open_document(xml: bytes) -> dict[str, Merges]:
    def number(what: str) -> int:
        return int(node.get(f"{_ODS}number-{what}", 1))

    merges, ranges = {}, Merges()
    row = column = height = width = size = row_size = 0
    for _, node in ElementTree.iterparse(io.BytesIO(xml)):
        if node.tag.endswith("table-cell"):
            last = row + number("rows-spanned") - 1, column + number("columns-spanned") - 1
            ranges += [((row, column), last)] if last != (row, column) else []
            column += number("columns-repeated")
            if len(node) or any(key.endswith("value-type") for key in node.attrib):
                width = max(width, column)
                row_size += number("columns-repeated") * (1 + sum(map(len, node.itertext())))
        elif node.tag == f"{_ODS}table-row":
            row += number("rows-repeated")
            height, size = row if row_size else height, size + number("rows-repeated") * row_size
            column = row_size = 0
            node.clear()
        elif node.tag == f"{_ODS}table":
            check_size(height, width, size // 4)
            merges[node.get(f"{_ODS}name", "")], ranges = ranges, []
            row = height = width = 0
    return merges


def is_html(text: str) -> bool:
    return bool(re.match(r"\s*<[a-zA-Z!?]", text) and re.search(r"(?i)<table[\s>]", text))


def html(text: str, name: str | None, wanted: set[str]) -> Grid:
    """Return a page's table. Its tables count as sheets named 1, 2 and so on."""
    with opening("an HTML page"):
        parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
        page = lxml.html.document_fromstring(text.encode(), parser)
        if faults := parser.error_log.filter_from_fatals():  # The rest would be lost unseen.
            raise ValueError(faults[0].message)
        for line_break in page.iter("br"):
            line_break.text = " "
        innermost = page.xpath("//table[not(.//table)]")
        tables = {str(number): table for number, table in enumerate(innermost, 1)}
        titles = _named(list(tables), name) if name else tables
        return _chosen({title: _html_sheet(tables[title]) for title in titles}, wanted)


def _html_sheet(table: Any) -> Sheet:
    rows, merges, covered_until = [], [], dict[int, int]()
    lines, width = list(table.iter("tr")), 0
    for top, line in enumerate(lines):
        rows.append(row := list[str]())
        for cell in line.iter("td", "th"):
            while covered_until.get(len(row), -1) >= top:
                row.append("")
            down, across = (max(1, int(cell.get(span) or 1)) for span in ("rowspan", "colspan"))
            left, right = len(row), len(row) + across - 1
            if right >= width:
                check_size(len(lines), width := right + 1)
            if down * across > 1:
                merges.append(((top, left), (top + down - 1, right)))
                covered_until |= dict.fromkeys(range(left, right + 1), top + down - 1)
            row += [str(cell.text_content()).strip()] + [""] * (across - 1)
    return rows, merges


def _named(titles: list[str], name: str) -> list[str]:
    if found := [title for title in titles if name_key(title) == name_key(name)]:
        return found
    raise InputError(f"It has no sheet {name!r}, only {listed(titles, 20)}.")


def _chosen(sheets: dict[str, Sheet], wanted: set[str]) -> Grid:
    tops = {title: rows[:_ROWS_TO_LOOK_AT] for title, (rows, _) in sheets.items()}
    tables = [t for t in tops if sum(len(row) - row.count("") > 1 for row in tops[t]) > 1]
    tables = tables or sorted(tops, key=lambda title: not tops[title])[:1]
    headed = [t for t in tables if any(wanted <= set(map(name_key, row)) for row in tops[t][:30])]
    if len(titles := headed or tables) > 1:
        raise InputError(
            f"Several sheets hold tables: {listed(titles, 20)}. Name one with --sheet."
        )
    rows, merges = sheets[titles[0]] if titles else ([], [])
    grid = grid_of(rows, range(1, len(rows) + 1))
    cells = grid.cells.to_numpy(copy=True)
    filled = (cells != "").sum(axis=1)
    fullest_above = np.maximum.accumulate(np.r_[0, filled])
    for (top, left), (bottom, right) in merges:
        if top < len(cells) and left < cells.shape[1]:
            # A title, note or group heading that was spread across would pass for a full row.
            is_data = 1 < filled[top] < fullest_above[top]
            cells[top : bottom + 1, left : (right if is_data else left) + 1] = cells[top, left]
    return grid_of(list(cells), grid.cells.index)
