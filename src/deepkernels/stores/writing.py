"""`store_gram`: a kernel matrix written to disk tile by tile, resumably."""

import errno
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from deepkernels.kernels.base import DeepKernel
from deepkernels.runtime import memory
from deepkernels.runtime.drafts import draft_folder
from deepkernels.runtime.files import PathLike, writing_to
from deepkernels.runtime.progress import note, showing, tracking
from deepkernels.stores import layout
from deepkernels.stores.tiles import Job


def store_gram(
    kernel: DeepKernel, X: Any, Y: Any = None, *, path: PathLike, client: Any = None
) -> Any:
    """Write `kernel(X, Y)` to a Zarr array of shape (len(X), len(Y)), and return the array.

    The store records the kernel and a fingerprint of the data. Calling again computes only the
    tiles that are missing or damaged, and refuses a store made from anything else. Progress is
    shown if the kernel has `progress=True`.

    Args:
        kernel: A `DenseKernel` or a `ConvKernel`.
        X: The samples of the rows.
        Y: The samples of the columns; None computes one triangle of X with itself.
        path: The store's folder, such as `"gram.zarr"`.
        client: A Dask `Client` or a scheduler's address; None uses this machine's threads.
    """
    layout.check_kernel(kernel)
    rows, columns = kernel.checked_samples(X, Y)
    # Dask gives each task one thread.
    job = Job(
        kernel if client is None else clone(kernel).set_params(n_jobs=1, progress=False),
        rows,
        columns,
    )
    provenance = layout.provenance(kernel, rows, columns)
    if not Path(path).exists() or (Path(path).is_dir() and not any(Path(path).iterdir())):
        _create(Path(path), job, provenance)
    array = layout.open_store(path, "r+")
    layout.check_provenance(array, provenance, path)
    tiles = job.tiles(array.chunks[0])
    missing = [
        tile
        for tile in tiles
        if layout.read_tile(array, *tile) is None
        or (job.is_mirrored(tile) and layout.read_tile(array, *tile[::-1]) is None)
    ]
    if client is None or not missing:
        results: Any = ((tile, job.compute(tile)) for tile in missing)
    else:
        from deepkernels.stores.cluster import compute_tiles

        results = compute_tiles(job, missing, client)
    with showing(kernel.progress):
        note(f"{len(missing):,} of {len(tiles):,} tiles to compute.")
        with tracking("Computing tiles", len(missing)) as advance:
            for tile, values in results:
                with writing_to(path):
                    array[tile] = values
                    if job.is_mirrored(tile):
                        array[tile[::-1]] = values.T
                advance(1)
    for leftover in Path(path).glob("c/*/*.partial"):  # Zarr's drafts, from a run that was killed.
        leftover.unlink(missing_ok=True)
    return layout.open_store(path, "r")


def _create(path: Path, job: Job, provenance: dict[str, Any]) -> None:
    zarr = layout.import_zarr()
    shape = (len(job.X), len(job.Y))
    path.parent.mkdir(parents=True, exist_ok=True)
    if (size := 8 * shape[0] * shape[1]) > (free := shutil.disk_usage(path.parent).free):
        sizes = f"{memory.format_size(size)}, and its disk has {memory.format_size(free)} free"
        raise OSError(errno.ENOSPC, f"The matrix needs {sizes}", str(path))
    with writing_to(path), draft_folder(path.parent) as folder:
        zarr.create_array(
            str(folder / "store"),
            shape=shape,
            chunks=(job.tile_side(),) * 2,
            dtype="float64",
            fill_value=np.nan,
            compressors=zarr.codecs.Crc32cCodec(),
            attributes={layout.KEY: provenance},
        )
        if path.exists():
            path.rmdir()
        (folder / "store").rename(path)
