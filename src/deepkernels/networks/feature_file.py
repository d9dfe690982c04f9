"""Features of more images than memory holds: a file of bfloat16 rows, read a block at a time."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from deepkernels.runtime.errors import InputError
from deepkernels.runtime.files import writing_to
from deepkernels.runtime.memory import format_size

ROWS_IN_A_BLOCK = 256


class FeatureFile:
    """A file that grows by blocks to `count` rows. Whole blocks that it already has are kept."""

    def __init__(self, path: Path, count: int, width: int) -> None:
        self.path, self.count, self.width = path, count, width
        self._buffer = torch.empty(min(count, ROWS_IN_A_BLOCK), width, dtype=torch.bfloat16)
        self._row_size = self._buffer[0].nbytes
        with writing_to(path), path.open("ab") as file:
            rows = file.tell() // self._row_size
            self.rows_written = count if rows >= count else rows - rows % ROWS_IN_A_BLOCK
            file.truncate(self.rows_written * self._row_size)
        needed = (count - self.rows_written) * self._row_size
        if needed > (free := shutil.disk_usage(path).free):
            raise InputError(
                f"Features for {count:,} images need {format_size(needed)} of disk, and "
                f"{format_size(free)} is free in {path.parent}. Put checkpoint on a larger disk, "
                "or use fewer filters or larger pools."
            )

    @property
    def blocks(self) -> list[slice]:
        starts = range(0, self.count, ROWS_IN_A_BLOCK)
        return [slice(start, min(start + ROWS_IN_A_BLOCK, self.count)) for start in starts]

    def append(self, rows: Tensor) -> None:
        with writing_to(self.path), self.path.open("ab") as file:
            file.write(rows.to("cpu", torch.bfloat16).view(torch.uint8).numpy().data)
        self.rows_written += len(rows)

    def read(self, block: slice) -> Tensor:
        """Return a block's rows, in memory that the next call writes over."""
        rows = self._buffer[: block.stop - block.start]
        with self.path.open("rb") as file:
            file.seek(block.start * self._row_size)
            if file.readinto(rows.view(torch.uint8).numpy().data) != rows.nbytes:
                raise InputError(f"{self.path} was cut short while in use. Fit again.")
        return rows


@contextmanager
def feature_file(path: Path | None, count: int, width: int) -> Iterator[FeatureFile]:
    """Yield a file that is deleted afterwards. One with a `path` stays if the block fails."""
    if path is None:
        with tempfile.TemporaryDirectory(prefix="deepkernels-") as folder:
            yield FeatureFile(Path(folder) / "features", count, width)
    else:
        yield FeatureFile(path, count, width)
        path.unlink()
