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
        help="A number that stands for a missing value, such as -200; repeat for more.",
    ),
]
KeepCase = Annotated[
    bool,
    Option("--keep-case", help="Labels that differ only in letter case are different classes."),
]
Role = Annotated[
    list[str] | None,
    Option(
        "--role",
        metavar="COLUMN=ROLE",
        help="Tables: use a column as a number, category, text, date or time, or ignore it; "
        "repeat for more.",
    ),
]
Groups = Annotated[
    str | None,
    Option(
        "--groups",
        metavar="COLUMN",
        help="Hold out rows with one value here together, such as a patient's.",
    ),
]
OrderBy = Annotated[
    str | None,
    Option(
        "--order-by",
        metavar="COLUMN",
        help="Predict later rows from earlier ones, by this date or number.",
    ),
]
Scoring = Annotated[
    str | None,
    Option(
        "--scoring",
        metavar="NAME",
        help="The score that counts: accuracy, balanced_accuracy, neg_log_loss, roc_auc, "
        "average_precision or recall; r2, neg_root_mean_squared_error or neg_mean_absolute_error.",
    ),
]
Search = Annotated[
    str | None,
    Option(
        "--search",
        metavar="NAME",
        help="Tables: ensemble; fast for the quick kernels alone; paper for the paper's SVM grid.",
    ),
]
TimeLimit = Annotated[
    float | None,
    Option("--time-limit", metavar="SECONDS", help="Tables: about how long a fit may take."),
]
Report = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Also write a page with plots.")
]
CsvOutput = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", help="The CSV file to write; standard output by default."
    ),
]
Identifiers = Annotated[
    list[str] | None,
    Option("--id", metavar="COLUMN", help="Tables: a column to copy beside the results."),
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
