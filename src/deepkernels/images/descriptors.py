"""What the CKN method learns from unlabelled images, and the features that it then proposes.

| Features | Pooling | Suits |
| --- | --- | --- |
| layout | a grid, at the two coarsest scales | objects, digits, radiographs |
| texture | mean, peak and second order, at each scale and over all | materials, focus, counts |
| marks | the peak of each template, at each scale | a scratch or a spot |
| levels | the histogram of each channel | stains, exposure, area fractions |
"""

import math
from collections.abc import Sequence

import numpy as np

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.sizing import Shape
from deepkernels.images.banks import Bank, Levels, Templates, mixed, random_crops
from deepkernels.images.multiscale import Block, Descriptor, MultiScale
from deepkernels.images.pooling import Grid, Peak, Pooling, SecondOrder
from deepkernels.images.scales import Scale, read_scales
from deepkernels.images.streams import DESIGNS, Stream
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.runtime.progress import each
from deepkernels.runtime.threads import serial_blas

_VALUES_TO_LEARN_FROM, _MOST_IMAGES_TO_LEARN_FROM = 25_000_000, 200
_CROPS = 200
_MOST_CHANNELS = 16
_LAYOUT_SHARPNESS, _ORDERLESS_SHARPNESS = 1.5, 0.5
_SHIFTED_GRID, _SHIFT = 0.6, 0.3  # The share of cells along a side, and of a cell.

_FIRST_LAYER, _CELLS, _UNIT_CELLS = range(3)  # The maps of a stream.


def _channel_mixing(images: Array) -> Array:
    """Return the matrix that gives channels like ranges, and cuts down very many of them.

    Three channels may be a camera's, of which an empty one is noise, so they are evened half-way.
    """
    pixels = images.reshape(-1, images.shape[-1]).astype(float)
    deviations = pixels.std(axis=0)
    if len(deviations) == 3:
        deviations = np.sqrt(deviations * deviations.max())
    mixing = np.diag(reciprocal(deviations))
    if len(mixing) > _MOST_CHANNELS:
        mixing = mixing @ np.linalg.eigh(np.cov((pixels @ mixing).T))[1][:, -_MOST_CHANNELS:]
    return mixing.astype(np.float32)


def _grid(size: tuple[int, int], cells: float, shift: float = 0.0) -> Grid:
    """Return a grid of about `cells` squared cells, in the proportions of `size`."""
    rows, columns = (max(1, round(cells * side / math.sqrt(math.prod(size)))) for side in size)
    return Grid(rows, columns, shift)


def learn(
    sources: Sequence[Source],
    shape: Shape,
    scales: list[Scale],
    shift: bool | str,
    generator: np.random.Generator,
    device: str,
) -> MultiScale:
    """Learn the filters from the first of some images in random order. Scales go coarse to fine."""
    values = shape[2] * sum(scale.pixels for scale in scales)
    count = min(len(sources), _MOST_IMAGES_TO_LEARN_FROM, max(1, _VALUES_TO_LEARN_FROM // values))
    pyramids = [read_scales(source, shape, scales) for source in each(sources[:count], "Sampling")]
    mixing = _channel_mixing(np.concatenate([pyramid[scales[0]] for pyramid in pyramids]))
    banks, crops = dict[str, Bank](), []
    with serial_blas():
        for scale in each(scales, "Learning filters"):
            tiles = mixed(np.concatenate([pyramid.pop(scale) for pyramid in pyramids]), mixing)
            banks[f"marks {scale.name}"] = Templates.learn(tiles, generator)
            crops.append(random_crops(tiles, _CROPS // len(scales), generator))
        for name, design in DESIGNS.items():
            banks[name] = Stream.learn(design, crops, generator, device)
    banks["levels"] = Levels.learn(crops[-1])
    blank = np.zeros((1, *scales[0].size, mixing.shape[1]), np.float32)
    probes = {name: bank.maps(blank, device) for name, bank in banks.items()}
    descriptors, defaults = _proposals(probes, scales, len(sources), shift)
    return MultiScale(shape, mixing, banks, descriptors, defaults)


def _proposals(
    probes: dict[str, list[Array]], scales: list[Scale], count: int, shift: bool | str
) -> tuple[dict[str, Descriptor], list[str]]:
    """Return the descriptors by name, and the favoured ones. `probes` are maps of one image."""

    def block(bank: str, output: int, pooling: Pooling, *chosen: Scale) -> Block:
        return Block(bank, output, pooling, chosen, pooling(probes[bank][output][None]).size)

    def texture(*chosen: Scale) -> Descriptor:
        poolings = (_UNIT_CELLS, Grid()), (_FIRST_LAYER, SecondOrder()), (_CELLS, Peak())
        parts = [block(name, *pooling, *chosen) for name in DESIGNS for pooling in poolings]
        return Descriptor(parts, _ORDERLESS_SHARPNESS)

    wholes = [scale for scale in scales if scale.reduction is None]
    cells = 5 if count <= 2500 else 4 if count <= 10_000 else 3  # The features stay in memory.
    grids = {
        False: ("layout", _grid(wholes[0].size, cells)),
        True: ("shifted layout", _grid(wholes[0].size, _SHIFTED_GRID * cells, _SHIFT)),
    }
    found = {
        f"{kind} {scale.name}": Descriptor(
            [block(name, _UNIT_CELLS, grid, scale) for name in DESIGNS], _LAYOUT_SHARPNESS
        )
        for scale in wholes[:2]
        for is_shifted, (kind, grid) in grids.items()
        if shift in ("auto", is_shifted)
    }
    defaults = [next(iter(found))]
    for scale in scales:
        found[f"texture {scale.name}"] = texture(scale)
        marks = block(f"marks {scale.name}", 0, Peak(reach=5), scale)
        found[f"marks {scale.name}"] = Descriptor([marks], _ORDERLESS_SHARPNESS)
    if len(scales) > 1:
        # The filters are the same at every scale, so their mean changes little under a zoom.
        found["texture at all scales"] = texture(*scales)
        defaults.append("texture at all scales")
    levels = block("levels", 0, Grid(has_orbits=False), scales[-1])
    found["levels"] = Descriptor([levels], _ORDERLESS_SHARPNESS)
    return found, defaults
