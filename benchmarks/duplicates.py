"""How well and how fast `find_duplicates` finds copies, beside a perceptual hash.

- `accuracy`: each of 300 VOC07 photographs gets three copies, one with a single change and two with
  several. Among them lie look-alikes that are no copies: other shots of one scene, bursts, pages of
  text, forms that differ in a line, and dark frames. Recall and precision count pairs of files.
- `speed`: folders of distinct collages, a tenth of which have a copy. Use idle cores.

The thresholds were chosen with `--tuning`, which takes other photographs, scenes and seeds.
"""

import string
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
from harness import parser, show, timed
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from scipy.fft import dctn
from scipy.sparse.csgraph import connected_components

import deepkernels as dk
from deepkernels.duplicates.candidates import oriented
from deepkernels.image_io.folders import image_files


def cropped(image, rng):
    width, height = (np.array(image.size) * rng.uniform(0.8, 0.97, 2)).round()
    left, top = (rng.choice([0, rng.random(), 1], 2) * (image.size - np.r_[width, height])).round()
    return image.crop((left, top, left + width, top + height))


def resized(image, rng):
    size = (np.array(image.size) * rng.uniform(0.4, 1.5)).astype(int).tolist()
    return image.resize(size, rng.choice([Image.BILINEAR, Image.BICUBIC, Image.LANCZOS]))


CHANGES = {
    "cropped": cropped,
    "resized": resized,
    "mirrored": lambda image, _: image.transpose(Image.FLIP_LEFT_RIGHT),
    "turned": lambda image, rng: image.rotate(90 * rng.integers(1, 4), expand=True),
    "brightened": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(1.1, 1.6)),
    "grey": lambda image, _: image.convert("L"),
    "recompressed": lambda image, _: image,
}


def save_copy(image, changes, path, rng):
    for name in filter(changes.__contains__, CHANGES):
        image = CHANGES[name](image, rng)
    image.save(path, quality=int(rng.integers(25, 75)) if "recompressed" in changes else 90)


def noisy(image, deviation, rng):
    pixels = np.asarray(image) + rng.normal(0, deviation, np.shape(image))
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def burst(photo, rng):
    """Yield a frame, one in which something has moved, and one from a hand that shook."""
    width, height = photo.size
    frame, moved = (12, 12, width - 12, height - 12), photo.copy()
    side = min(photo.size) // 6
    left, top = (width - side) // 2, (height - side) // 2
    moved.paste(photo.crop((left, top, left + side, top + side)), (left + side // 5, top))
    shift = (rng.choice([-1, 1], 2) * rng.uniform(1, 5, 2)).tolist()
    shaken = photo.rotate(rng.normal(0, 0.5), Image.BICUBIC, translate=shift)
    for shot in photo, moved, shaken:
        yield noisy(shot.crop(frame), 2, rng)


def words(rng, count):
    letters = list(string.ascii_lowercase)
    return " ".join("".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(count))


def page(lines):
    image, font = Image.new("L", (620, 877), 255), ImageFont.load_default(11)
    ImageDraw.Draw(image).multiline_text((60, 60), "\n".join(lines), 0, font, spacing=7)
    return image


def look_alikes(photos, rng):
    form = [words(rng, 8) for _ in range(30)]
    glow = 25 - 15 * np.hypot(*(np.indices((240, 320)) / 300 - 0.45))
    for number, photo in enumerate(photos):
        yield from (("burst", shot) for shot in burst(photo, rng))
        yield "page", noisy(page(words(rng, 18)[:90] for _ in range(42)), 3, rng)
        yield "form", page([*form[:9], f"{number} {words(rng, 2)}", *form[9:]])
        yield "dark", noisy(glow, 3, rng)


def write_set(folder, count, is_tuning):
    """Name each file by its kind and its group."""
    rng = np.random.default_rng(int(is_tuning))
    voc, split = options.data / "images/voc07", "trainval" if is_tuning else "test"
    names = (voc / f"ImageSets/Main/aeroplane_{split}.txt").read_text().split()[::2]
    paths = [voc / f"JPEGImages/{name}.jpg" for name in names]
    photos = [Image.open(path).convert("RGB") for path in paths[: count + count // 10]]
    for number, photo in enumerate(photos[:count]):
        (folder / f"original-{number}-0.jpg").write_bytes(paths[number].read_bytes())
        single = list(CHANGES)[number % len(CHANGES)]
        save_copy(photo, [single], folder / f"{single}-{number}-1.jpg", rng)
        for copy in 2, 3:
            several = rng.choice(list(CHANGES), rng.integers(2, 6), replace=False)
            save_copy(photo, several, folder / f"several-{number}-{copy}.jpg", rng)
    for number, (kind, image) in enumerate(look_alikes(photos[count:], rng), count):
        image.save(folder / f"{kind}-{number}-0.jpg", quality=90)
    scenes = image_files(options.data / "retrieval" / ("ukbench" if is_tuning else "holidays"))
    for number, path in enumerate(scenes[: count * 3 // 2], 10 * count):
        (folder / f"scene-{number}-0.jpg").write_bytes(path.read_bytes())


def hash_distances(paths, ways):
    """Return the bits in which DCT hashes differ, at the best of the first few orientations."""
    small = [np.asarray(Image.open(p).convert("L").resize((32, 32), Image.LANCZOS)) for p in paths]
    spectra = [[dctn(oriented(s, way) / 1.0)[:8, :8].ravel() for s in small] for way in range(ways)]
    signs = np.where(spectra > np.median(spectra, axis=2, keepdims=True), 1.0, -1.0)
    return (64 - (signs @ signs[0].T).max(axis=0)) / 2


def pairs_in(groups):
    return {pair for group in groups for pair in combinations(sorted(group), 2)}


def grouped(paths, labels):
    return [[paths[i] for i in np.flatnonzero(labels == label)] for label in np.unique(labels)]


def kind_of(path):
    return path.name.split("-")[0]


def accuracy(folder):
    write_set(folder, 10 if options.quick else 300, options.tuning)
    paths = image_files(folder)
    truth = pairs_in(grouped(paths, np.array([path.name.split("-")[1] for path in paths])))

    def scores(groups):
        found = pairs_in(groups)
        return len(found & truth) / len(truth), len(found & truth) / max(1, len(found))

    groups = dk.find_duplicates(paths)
    results = {"`find_duplicates`": scores(groups)}
    for name, ways in ("DCT hash", 1), ("DCT hash, in eight orientations", 8):
        distances = hash_distances(paths, ways)
        labellings = (connected_components(distances <= bits)[1] for bits in range(0, 15, 2))
        # The hash gets the threshold that suits it best on the very files that are scored.
        results[name] = max((scores(grouped(paths, labels)) for labels in labellings), key=np.prod)
    rows = [[name, *(f"{value:.1%}" for value in pair)] for name, pair in results.items()]
    show(f"Pairs of copies among {len(paths):,} files", ["", "recall", "precision"], rows)

    astray = [p for pair in pairs_in(groups) - truth for p in pair]
    placed = {p for group in groups if "original" in map(kind_of, group) for p in group}
    rows = [
        [kind, len(files), len(files & placed), len(files.intersection(astray))]
        for kind in sorted(set(map(kind_of, paths)))
        for files in [{path for path in paths if kind_of(path) == kind}]
    ]
    show("By kind", ["", "files", "in an original's group", "in a wrong pair"], rows)


def speed(folder):
    rng, sizes = np.random.default_rng(0), (20, 40) if options.quick else (1000, 3000, 10_000)
    photos = image_files(options.data / "images/voc07")[: sizes[-1]]
    tiles, paths = [Image.open(path).convert("RGB").resize((320, 240)) for path in photos], []
    while len(paths) < sizes[-1]:
        collage = Image.new("RGB", (640, 480))
        for corner in (0, 0), (320, 0), (0, 240), (320, 240):
            collage.paste(tiles[rng.integers(len(tiles))], corner)
        paths.append(folder / f"{len(paths)}.jpg")
        collage.save(paths[-1], quality=90)
        if len(paths) % 10 == 9:
            paths.append(folder / f"{len(paths)}.jpg")
            save_copy(collage, rng.choice(list(CHANGES), 2), paths[-1], rng)
    del tiles
    rows = []
    for size in sizes:
        groups, seconds = timed(dk.find_duplicates, paths[:size])
        rows.append([size, len(groups), f"{seconds:.1f}", f"{size / seconds:.0f}"])
    show("640 x 480 JPEGs", ["files", "groups", "seconds", "files a second"], rows)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--tuning", action="store_true", help="the set for choosing thresholds")
    options = arguments.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
