"""The arguments that several commands share, so that each has one name and one meaning."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `fit`.")]
Target = Annotated[
    str | None,
    Option(
        "--target", metavar="COLUMN", help="The column to predict, by name or by position from 1."
    ),
]
Task = Annotated[
    str | None,
    Option("--task", metavar="TASK", help="classification or regression; inferred by default."),
]
Drop = Annotated[
    list[str] | None,
    Option("--drop", metavar="COLUMN", help="A column to leave out; repeat for more."),
]
Missing = Annotated[
    list[float] | None,
    Option(
        "--missing",
        metavar="NUMBER",
        help="A number that stands for a gap, such as -200; repeat for more.",
    ),
]
KeepCase = Annotated[
    bool,
    Option("--keep-case", help="Labels that differ only in letter case are different classes."),
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress or notes.")]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="Images: cpu or cuda.")]
Size = Annotated[
    int | None,
    Option(
        "--size", metavar="PIXELS", help="Images: the side to resize to; 32 at most by default."
    ),
]
MovedBackbone = Annotated[
    str | None,
    Option(
        "--backbone", metavar="FOLDER", help="Where the model's backbone is now, if it has moved."
    ),
]
