"""Patch matching on the Mikolajczyk scenes, and image retrieval on UKBench and Holidays.

Filters, PCA and words are learned from VOC07 photographs, never from the sets that are scored.

- `patches`: each Hessian-affine region of a scene's first image ranks all those of another image.
  A match is right if, through the homography, the two ellipses overlap by half of their union.
- `regions`: every descriptor on the same Hessian-affine regions, with the same VLAD.
- `default`: `ImageIndex()`, and each of its two kinds of regions alone.
- `baselines`: SIFT on the same grid, and a colour histogram.
- `tuning`: `default` on pairs of views made from other VOC07 photographs, for choosing settings.
- `speed`: indexing and searching. Use idle cores.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from harness import Record, best_time, parser, show, timed
from kornia import color, feature
from PIL import Image

import deepkernels as dk
from deepkernels.image_io.folders import image_files
from deepkernels.image_io.images import read_image
from deepkernels.metrics import average_precision
from deepkernels.networks.estimator import seeded
from deepkernels.networks.network import as_maps
from deepkernels.retrieval import vlad
from deepkernels.retrieval.encoder import sample_patches
from deepkernels.retrieval.regions import PATCH, Grid, HessianAffine, Reading
from deepkernels.runtime.threads import serial_blas

CPU = torch.device("cpu")
KINDS = ["raw", "white", "grad"]
SETS = ["ukbench", "holidays"]
DEFAULT = dk.ImageIndex()
DISC = np.array([(x, y) for x in np.linspace(-1, 1, 15) for y in np.linspace(-1, 1, 15)])
DISC = DISC[np.linalg.norm(DISC, axis=1) <= 1]


def sift(patches, root=False):
    grey = color.rgb_to_grayscale(as_maps(patches, CPU))
    describe = feature.SIFTDescriptor(PATCH, rootsift=root)
    with torch.no_grad():
        return torch.cat([describe(part) for part in grey.split(100)]).numpy()


def reading(side):
    return Reading(side, PATCH, 8 * side)


def learning_images():
    return image_files(options.data / "images/voc07")[
        : 10 if options.quick else vlad.IMAGES_TO_LEARN_FROM
    ]


@cache
def learning_patches(count):
    sampling = Grid() if count is None else HessianAffine(count)
    return sample_patches(learning_images(), reading(DEFAULT.size), sampling, 0, "cpu")


@cache
def describer(name):
    if name.endswith("SIFT"):
        return partial(sift, root=name != "SIFT")
    kind, _, year = name.partition(" ")
    descriptor = dk.CKNDescriptor(
        kind,
        n_components=None if kind == "colour" else options.components,
        approximation="gaussian" if year == "2014" else "nystrom",
    )
    return descriptor.fit(learning_patches(options.regions)).transform


def side_by_side(work, items):
    """Give each core an item of its own, which is faster than sharing small matrix products."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with serial_blas(), ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(work, items))
    torch.set_num_threads(threads)
    return results


def overlaps(frames, other_frames, homography):
    """Return intersection over union for all pairs of ellipses, from points in the first ones."""

    def mapped(points):
        moved = points @ homography[:, :2].T + homography[:, 2]
        return moved[..., :2] / moved[..., 2:]

    centres, axes = frames[:, None, :, 2], frames[:, :, :2].swapaxes(1, 2)
    points = mapped(centres + DISC @ axes)
    areas = np.abs(np.linalg.det(mapped(centres + axes / 100) - mapped(centres))) * 100**2
    shares = [
        np.mean(np.square((points - frame[:, 2]) @ np.linalg.inv(frame[:, :2]).T).sum(2) <= 1, 1)
        for frame in other_frames
    ]
    shared = np.transpose(shares) * areas[:, None]
    return shared / (areas[:, None] + np.abs(np.linalg.det(other_frames[:, :, :2])) - shared)


def match_scene(scene, names):
    describers = {name: describer(name) for name in names}
    first, *others = found = side_by_side(
        lambda path: HessianAffine(options.patch_regions).find(read_image(path, channels=3), "cpu"),
        sorted(scene.glob("img*")),
    )
    truths = [
        overlaps(first.frames.astype(float), other.frames, np.loadtxt(scene / f"H1to{n}p")) >= 0.5
        for n, other in enumerate(others, 2)
    ]
    jobs = [(name, image) for name in names for image in range(len(found))]
    results = side_by_side(lambda job: describers[job[0]](found[job[1]].patches), jobs)
    described = dict(zip(jobs, results, strict=True))

    def precision(name, image, truth):
        order = np.argsort(-described[name, 0] @ described[name, image].T, axis=1)
        ranked = np.take_along_axis(truth, order, axis=1)[truth.any(axis=1)]
        return 100 * np.mean([average_precision(row) for row in ranked])

    pairs = [(image, truth) for image, truth in enumerate(truths, 1) if truth.any()]
    return {name: np.mean([precision(name, *pair) for pair in pairs]) for name in names}


def patches():
    names = ["SIFT", "RootSIFT", "colour", *KINDS, *(f"{kind} 2014" for kind in KINDS)]
    scenes = sorted((options.data / "retrieval/mikolajczyk").iterdir())[: 1 if options.quick else 8]
    key = f"patches-{options.patch_regions}"
    found = [record.get(f"{key}-{scene.name}", match_scene, scene, names) for scene in scenes]
    table = {name: [scores[name] for scores in found] for name in names}
    rows = [[name, *(f"{v:.1f}" for v in [np.mean(row), *row])] for name, row in table.items()]
    show("Patch matching, mAP", ["descriptor", "mean", *(scene.name for scene in scenes)], rows)


def view(photo, side, rng):
    """Return the left or right of a photograph, tilted, zoomed, relit and perhaps turned."""
    width, height = (np.array(photo.size) * rng.uniform([0.5, 0.6], [0.7, 0.9])).astype(int)
    left, top = side * (photo.width - width), rng.integers(photo.height - height)
    corners = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    corners = (corners + (1 - 2 * corners) * rng.uniform(0, 0.2, (4, 2))) * [width, height]
    size = tuple((rng.uniform(1.2, 1.6) * np.array([width, height])).astype(int).tolist())
    seen = photo.transform(size, Image.QUAD, (corners + np.r_[left, top]).ravel(), Image.BICUBIC)
    lit = (np.asarray(seen) / 255) ** rng.lognormal(0, 0.2) * rng.lognormal(0, 0.05, 3)
    turns = rng.choice([0, 1, 3], p=[0.9, 0.05, 0.05])
    return Image.fromarray(np.rot90(255 * lit.clip(0, 1), turns).astype(np.uint8))


@cache
def views():
    """Write two views of each photograph, numbered as Holidays numbers its groups."""
    rng, folder = np.random.default_rng(0), Path(scratch.name)
    photos = image_files(options.data / "images/voc07")[vlad.IMAGES_TO_LEARN_FROM :]
    for number, path in enumerate(photos[: 6 if options.quick else 120]):
        for side in 0, 1:
            shot = view(Image.open(path).convert("RGB"), side, rng)
            shot.save(folder / f"{100 * number + side:06}.jpg", quality=90)
    return image_files(folder)


def files(name):
    if name == "views":
        return views()
    return image_files(options.data / "retrieval" / name)[: 12 if options.quick else None]


def number_of(path):
    return int("".join(filter(str.isdigit, path.stem)))


def score(name, vectors):
    """Each image has a vector, or one for each turn in which it is tried as a query."""
    numbers, turns = np.array(list(map(number_of, files(name)))), list(map(np.atleast_2d, vectors))
    indexed = np.array([found[0] for found in turns])
    order = np.argsort([-(indexed @ found.T).max(axis=1) for found in turns], kind="stable")
    if name == "ukbench":
        return float(np.mean(np.sum(numbers[order[:, :4]] // 4 == numbers[:, None] // 4, axis=1)))
    queries = np.flatnonzero(numbers % 100 == 0)
    rankings = [numbers[order[q][order[q] != q]] // 100 == numbers[q] // 100 for q in queries]
    return 100 * float(np.mean([average_precision(row) for row in rankings if row.any()]))


@cache
def words(name, count, size):
    return vlad.learn_words(describer(name)(learning_patches(count)), size, 0)


def scores_of(name, encode):
    found = side_by_side(encode, files(name))
    return {kind: score(name, [vectors[kind] for vectors in found]) for kind in found[0]}


def on_regions(name):
    kinds = ["SIFT", "RootSIFT", "colour", *KINDS]
    vocabularies = {kind: words(kind, options.regions, options.words) for kind in kinds}

    def encode(path):
        blobs = HessianAffine(options.regions).find(reading(640)(path), "cpu").patches
        found = {kind: vlad.aggregate(describer(kind)(blobs), vocabularies[kind]) for kind in kinds}
        return found | {"mix": np.hstack([found[kind] for kind in KINDS])}

    return scores_of(name, encode)


@cache
def default_encoder():
    """Return what `ImageIndex().fit` learns, without indexing the images that it learns from."""
    return DEFAULT._learn(learning_images(), seeded(DEFAULT.random_state).initial_seed())


def by_default(name):
    encoder = default_encoder()

    def encode(path):
        turns = encoder(path, "cpu", is_query=name == "ukbench" or number_of(path) % 100 == 0)
        grid, blobs = np.split(turns, [encoder.vocabularies[0].size], axis=1)
        parts = {"upright only": turns[0], "its grid alone": grid, "its blobs alone": blobs}
        return {"`ImageIndex()`": turns} | parts

    return scores_of(name, encode)


def baselines(name):
    vocabulary = words("RootSIFT", None, DEFAULT.n_words)

    def encode(path):
        image = reading(DEFAULT.size)(path)
        counts = np.histogramdd(image.reshape(-1, 3).clip(0, 1), 8, [(0, 1)] * 3)[0].ravel()
        grid = Grid().sample(image, 10**6, np.random.default_rng(0), "cpu")
        return {
            "RootSIFT on its grid": vlad.aggregate(sift(grid, root=True), vocabulary),
            "colour histogram": np.sqrt(counts / counts.sum()),
        }

    return scores_of(name, encode)


def image_table(title, measure, names=None):
    names = names or options.sets
    found = [record.get(f"{measure.__name__}-{name}", measure, name) for name in names]
    rows = [[kind, *(f"{scores[kind]:.2f}" for scores in found)] for kind in found[0]]
    show(title, ["", *names], rows)


def speed():
    photos = files("ukbench")[:40]
    index, fitting = timed(dk.ImageIndex().fit, photos[:10])
    rate = (len(photos) - 10) / timed(index.update, photos)[1]
    index.vectors_ = np.random.default_rng(0).random((10_000, index.vectors_.shape[1]), np.float32)
    index.paths_ = list(map(str, range(10_000)))
    ranking = best_time(lambda: index._ranked(index.vectors_[:4], 5), 10)
    header = ["learning from ten photos", "640 x 480 photos a second", "ranking 10,000 images"]
    show("Speed", header, [[f"{fitting:.1f} s", f"{rate:.1f}", f"{1000 * ranking:.0f} ms"]])


if __name__ == "__main__":
    parts = {
        "patches": patches,
        "regions": partial(image_table, "On Hessian-affine regions", on_regions),
        "default": partial(image_table, "The default index", by_default),
        "baselines": partial(image_table, "Baselines", baselines),
        "tuning": partial(image_table, "Views of VOC07 photographs", by_default, ["views"]),
        "speed": speed,
    }
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments.add_argument("--patch-regions", type=int, default=1000, help="in a scene's image")
    arguments.add_argument("--regions", type=int, default=200, help="in a photo")
    arguments.add_argument("--components", type=int, default=1024, help="of a CKN descriptor")
    arguments.add_argument("--words", type=int, default=256)
    options = arguments.parse_args()
    if options.quick:
        options.patch_regions, options.regions, options.components, options.words = 30, 30, 16, 4
    record = Record(options, f"retrieval-{options.regions}-{options.components}-{options.words}")
    scratch = tempfile.TemporaryDirectory()
    for part in options.parts:
        parts[part]()
