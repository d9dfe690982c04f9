"""The flags that say how to read a table file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from deepkernels.table_io.reader import ReadOptions


@dataclass(frozen=True)
class ReadingFlags:
    sheet: Annotated[
        str | None, Option("--sheet", metavar="NAME", help="Reading: a spreadsheet's sheet.")
    ] = None
    separator: Annotated[
        str | None,
        Option("--separator", metavar="CHARACTER", help="Reading: a character, tab or space."),
    ] = None
    encoding: Annotated[
        str | None,
        Option("--encoding", metavar="NAME", help="Reading: an encoding, such as cp1250."),
    ] = None
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header",
            show_default=False,
            help="Reading: whether the first row holds names.",
        ),
    ] = None
    decimal: Annotated[
        str | None, Option("--decimal", metavar="MARK", help="Reading: the decimal mark, . or ,")
    ] = None
    date_order: Annotated[
        str | None, Option("--date-order", metavar="ORDER", help="Reading: dmy, mdy or ymd.")
    ] = None

    def options(self) -> "ReadOptions":
        from deepkernels.table_io.reader import ReadOptions

        return ReadOptions(**vars(self))
