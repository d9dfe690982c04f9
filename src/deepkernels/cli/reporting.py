"""`fit --report`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepkernels.inspection import plots
from deepkernels.inspection.report import write_report
from deepkernels.runtime.errors import DataWarning, InputError
from deepkernels.runtime.files import check_writable
from deepkernels.runtime.progress import showing


def check_report(path: Path | None, data: Path, model_file: Path | None = None) -> None:
    """Find out now, and not after the work, whether a report can be written."""
    if path is None:
        return
    check_writable(path, data)
    if model_file is not None and path.resolve() == model_file.resolve():
        raise InputError(f"{path} is named for both the model and the report; rename one.")
    plots.check_installed()


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the block's warnings about the data, which are still shown."""
    messages: list[str] = []
    with warnings.catch_warnings():
        show = warnings.showwarning

        def record(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if issubclass(category, DataWarning):
                messages.append(str(message))
            show(message, category, *rest)

        warnings.showwarning = record  # type: ignore[assignment]
        yield messages


def write(model: Any, samples: Any, path: Path, data: Path, warned: list[str], quiet: bool) -> None:
    """Write the report on a model that was just fitted on `samples`, from the file `data`."""
    subject = model.source_.target if hasattr(model, "source_") else "the label"
    title = f"Predicting {subject} in {data.resolve().name}"
    with showing(not quiet), warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # Reading the samples again repeats them.
        write_report(model, samples, path, title=title, warnings=warned)
