"""Small image tasks like a laboratory's. Each gives training images and targets, then test ones."""

import loaders
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

BLURS = 0, 0.7, 1.4


def kth_tips(data):
    """Return the paths and classes of all 810 images."""
    paths = sorted(path for path in (data / "images/kth-tips").glob("*/*") if path.is_file())
    return np.array(paths, object), np.array([path.parent.name for path in paths])


def textures(data, seed):
    """Ten images of each KTH-TIPS material, and the rest for testing."""
    paths, labels = kth_tips(data)
    train = loaders.balanced_draw(labels, 100, seed)
    test = np.delete(np.arange(len(paths)), train)
    return list(paths[train]), labels[train], list(paths[test]), labels[test]


def _crops(data, split, count, side, generator):
    """Return one random square from each of some VOC07 photographs."""
    paths, crops = loaders.voc(data / "images/voc07", split)[0], []
    for index in generator.permutation(len(paths))[:count]:
        pixels = np.asarray(Image.open(paths[index]).convert("RGB"))
        top, left = (generator.integers(length - side + 1) for length in pixels.shape[:2])
        crops.append(pixels[top : top + side, left : left + side])
    return np.array(crops)


def focus(data, seed, test_split="test", tested=150):
    """Twenty 200-pixel crops at each of three Gaussian blurs."""
    generator, parts = np.random.default_rng(seed), []
    for split, count in ("trainval", 60), (test_split, tested):
        labels = np.arange(count) % len(BLURS)
        crops = _crops(data, split, count, 200, generator).astype(np.float32)
        blurred = [
            gaussian_filter(crop, (BLURS[label], BLURS[label], 0))
            for crop, label in zip(crops, labels, strict=True)
        ]
        parts += [np.rint(blurred).astype(np.uint8), labels]
    return parts


def cells(count, seed, side=128):
    """Return images of 5 to 50 overlapping cells of varied size and brightness, and the counts."""
    generator, (down, across) = np.random.default_rng(seed), np.mgrid[:side, :side]
    counts, images = generator.integers(5, 51, count), np.zeros((count, side, side))
    for image, number in zip(images, counts, strict=True):
        for y, x in generator.uniform(0, side, (number, 2)):
            edge = generator.uniform(4, 7) - np.hypot(down - y, across - x)
            np.maximum(image, generator.uniform(0.4, 0.8) * np.clip(edge, 0, 1), out=image)
    images = gaussian_filter(images, (0, 1, 1)) + generator.normal(0.1, 0.03, images.shape)
    return np.rint(255 * images.clip(0, 1)).astype(np.uint8), counts


def marks(data, split, count, seed, side=96):
    """Return crops of photographs, their classes, and where class 1 has a 7-pixel cross."""
    generator = np.random.default_rng(seed)
    images, labels = _crops(data, split, count, side, generator), np.arange(count) % 2
    centres = generator.integers(4, side - 4, (count, 2))
    for index in np.flatnonzero(labels):
        y, x = centres[index]
        images[index, y - 3 : y + 4, x] = images[index, y, x - 3 : x + 4] = 255
    return images, labels, centres


def turned(images, seed):
    """Return each image under a random number of quarter turns."""
    turns = np.random.default_rng(seed).integers(4, size=len(images))
    return np.array([np.rot90(image, k) for image, k in zip(images, turns, strict=True)])
