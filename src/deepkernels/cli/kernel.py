"""`deepkernels kernel`."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.cli.reading import ReadingFlags
from deepkernels.runtime.errors import InputError

if TYPE_CHECKING:
    from deepkernels.runtime.arrays import Array
    from deepkernels.table_io.reader import ReadOptions

_SUGGESTED_SUBSAMPLE = 4


def kernel(
    *,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA", help="A table, a folder of images, or a .npy file of rows or images."
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="STORE.zarr", help="The store to write or complete.")
    ],
    against: Annotated[
        Path | None,
        Option("--against", metavar="DATA", help="Data of the same kind for the columns."),
    ] = None,
    architecture: Annotated[
        str | None,
        Option(
            "--architecture",
            metavar="NAME",
            help="denseN or cntkN for N layers; myrtle5, myrtle7 or myrtle10. "
            "By default, dense3 for rows and cntk5 for images.",
        ),
    ] = None,
    kind: Annotated[str, Option("--kind", metavar="KIND", help="ntk or nngp.")] = "ntk",
    frozen: Annotated[
        int, Option("--frozen", metavar="N", help="How many first layers are not trained.")
    ] = 0,
    normalize: Annotated[bool, Option("--normalize", help="Scale to a unit diagonal.")] = False,
    subsample: Annotated[
        int,
        Option(
            "--subsample",
            metavar="S",
            help="Approximate a convolutional kernel, about S x S times faster. 1 is exact.",
        ),
    ] = 1,
    scheduler: Annotated[
        str | None,
        Option(
            "--scheduler", metavar="ADDRESS", help="A Dask scheduler; local threads by default."
        ),
    ] = None,
    drop: options.Drop = None,
    size: options.Size = None,
    device: options.Device = "cpu",
    reading_flags: ReadingFlags,
    quiet: options.Quiet = False,
) -> None:
    """Write a kernel matrix to a Zarr store. Run it again to resume."""
    from deepkernels.runtime.progress import note, showing
    from deepkernels.stores.layout import import_zarr
    from deepkernels.stores.writing import store_gram

    import_zarr()
    paths = [data] if against is None else [data, against]
    if len({(path.is_dir(), path.suffix == ".npy") for path in paths}) > 1:
        raise InputError(f"{data} and {against} must both be tables, folders or .npy files.")
    with showing(not quiet):
        if data.is_dir():
            samples = _images(paths, size)
        elif data.suffix == ".npy":
            samples = [_array(path) for path in paths]
        else:
            reading = reading_flags.options()
            samples = _tables(paths, reading, drop or [])
        name = architecture or ("dense3" if samples[0].ndim == 2 else "cntk5")
        arguments = {"kind": kind, "frozen": frozen, "normalize": normalize}
        chosen = _kernel(name, device, subsample, arguments)
        if name.startswith("dense") and samples[0].ndim > 2:
            samples = [part.reshape(len(part), -1) for part in samples]
        note(_estimate(chosen, samples))
        matrix = store_gram(chosen, *samples, path=output, client=scheduler)
    show(
        {
            "Kernel": f"{name}, {kind}" + (f", subsample {subsample}" if subsample > 1 else ""),
            "Shape": "{} x {}".format(*matrix.shape),
            "Saved": str(output),
        }
    )


def _kernel(name: str, device: str, subsample: int, arguments: dict[str, Any]) -> Any:
    import deepkernels as dk

    match = re.fullmatch(r"(dense|cntk|myrtle)-?(\d{1,4})", name)
    if match is None:
        raise InputError(f"--architecture must be like dense3, cntk14 or myrtle10, not {name!r}.")
    if match[1] != "dense":
        network = getattr(dk.architectures, match[1])(int(match[2]))
        return dk.ConvKernel(network, subsample=subsample, device=device, **arguments)
    if device != "cpu":
        raise InputError("--device is for convolutional kernels; dense ones run on the CPU.")
    if subsample != 1:
        raise InputError("--subsample is for convolutional kernels; dense ones are always exact.")
    return dk.DenseKernel(int(match[2]), **arguments)


def _estimate(kernel: Any, samples: list["Array"]) -> str:
    """Say how long the whole matrix would take here, and what subsampling would save."""
    from sklearn.base import clone

    from deepkernels.kernels.simd import LANES
    from deepkernels.runtime.progress import format_duration
    from deepkernels.runtime.threads import thread_count

    rows, columns = kernel.checked_samples(samples[0], samples[-1])
    # A task compares one sample with `LANES` others, at the same cost if there are fewer.
    tasks = min(len(a) * math.ceil(len(b) / LANES) for a, b in [(rows, columns), (columns, rows)])
    if columns is rows:
        tasks = math.ceil((tasks + len(rows)) / 2)
    pairs_a_thread = LANES * math.ceil(tasks / thread_count(None))

    def duration(candidate: Any) -> str:
        return format_duration(pairs_a_thread * candidate.seconds_a_pair(rows.shape[1:]))

    text = f"The whole matrix would take roughly {duration(kernel)} on this machine's CPU."
    if getattr(kernel, "subsample", None) == 1:
        faster = clone(kernel).set_params(subsample=_SUGGESTED_SUBSAMPLE)
        text += f" With --subsample {_SUGGESTED_SUBSAMPLE}, an approximation: {duration(faster)}."
    return text


def _array(path: Path) -> "Array":
    import numpy as np

    from deepkernels.runtime.files import existing_file

    file = existing_file(path)
    try:
        return np.asarray(np.load(file, mmap_mode="r"))
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy file of numbers.") from error


def _images(folders: list[Path], size: int | None) -> list["Array"]:
    """Read each folder's images in the order of their sorted paths."""
    from deepkernels.image_io import sizing
    from deepkernels.image_io.folders import image_files
    from deepkernels.runtime.progress import note

    files = [image_files(folder) for folder in folders]
    shapes, _ = sizing.find_shapes(files[0])
    height, width, channels = sizing.working_shape(shapes, size)
    if size is None and (shapes == shapes[0]).all() and shapes[0, :2].max() <= sizing.USUAL_SIDE:
        height, width, channels = map(int, shapes[0])
    note(f"Images are read at {height} x {width} pixels, with values from 0 to 1.")
    samples = []
    for paths in files:
        images, failures = sizing.read_all(paths, (height, width, channels))
        if failures:  # Skipping one would shift every later row.
            raise InputError(f"{next(iter(failures.values()))} Remove it, or replace it.")
        samples.append(images)
    return samples


def _tables(paths: list[Path], reading: "ReadOptions", drop: list[str]) -> list["Array"]:
    """Return tables of numbers as they are, and others encoded as the first one teaches."""
    import numpy as np

    from deepkernels.runtime.files import about
    from deepkernels.runtime.progress import note
    from deepkernels.table_io.reader import named_by_position, read_raw
    from deepkernels.tables.encoding import fit_encoder
    from deepkernels.tables.files import find_column
    from deepkernels.tables.views import fit_view

    with about(paths[0]):
        table = read_raw(paths[0], reading)
        columns, left_out = list(table.cells), {find_column(table, name) for name in drop}
        frame = table.typed({}, [name for name in columns if name not in left_out])
    is_plain = all(kind.kind == "f" for kind in frame.dtypes) and np.isfinite(frame).all(axis=None)
    encoder, clean = fit_encoder(frame, True, (), keep_all_numbers=is_plain)
    samples = [encoder.encode(clean)]
    for path in paths[1:]:
        with about(path):
            other = named_by_position(read_raw(path, reading, list(frame)), [list(frame), columns])
            samples.append(encoder.transform(other.typed_like(encoder.formats()), "kernel"))
    if is_plain:
        return samples
    note(
        "The table has text, dates or missing values, so its columns are encoded and standardised."
    )
    view = fit_view("plain", samples[0], encoder.layout(), unit=False)
    return [view(rows) for rows in samples]
