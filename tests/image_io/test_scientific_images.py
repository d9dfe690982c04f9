import struct
import zlib

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import deepkernels as dk
from deepkernels.image_io import folders, sizing
from deepkernels.image_io.images import as_sources, read_image, shape_of

PLANES = np.random.default_rng(0).integers(0, 300, (6, 10, 14)).astype(np.uint16)
CHANNELS = np.moveaxis(PLANES, 0, -1)
BYTES = (CHANNELS % 256).astype(np.uint8)


def assert_reads(path, expected):
    assert shape_of(path) == np.atleast_3d(expected).shape
    np.testing.assert_allclose(read_image(path), np.atleast_3d(expected), rtol=1e-6)


def appended(path):
    for plane in PLANES:
        tifffile.imwrite(path, plane, append=True)


def by_pillow(path):
    first, *rest = map(Image.fromarray, PLANES)
    first.save(path, save_all=True, append_images=rest)


def with_thumbnail(path):
    with tifffile.TiffWriter(path) as file:
        file.write(PLANES)
        file.write(PLANES[0, ::2, ::2], subfiletype=1)


STACKS = {
    "imagej": lambda p: tifffile.imwrite(p, PLANES.reshape(2, 3, 10, 14), imagej=True),
    "ome": lambda p: tifffile.imwrite(p, PLANES, ome=True, metadata={"axes": "CYX"}),
    "samples": lambda p: tifffile.imwrite(p, CHANNELS, planarconfig="contig"),
    "planar": lambda p: tifffile.imwrite(p, PLANES, planarconfig="separate"),
    "big, swapped, packed": lambda p: tifffile.imwrite(
        p, PLANES, bigtiff=True, byteorder=">", compression="lzw"
    ),
    "colour pages": lambda p: tifffile.imwrite(
        p, np.stack([CHANNELS[..., :3], CHANNELS[..., 3:]]), photometric="rgb"
    ),
    "one page only": lambda p: tifffile.imwrite(p, PLANES, truncate=True),
    "appended": appended,
    "pillow": by_pillow,
    "thumbnail": with_thumbnail,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("write", STACKS.values(), ids=STACKS)
def test_every_channel_and_page_counts(tmp_path, write):
    write(tmp_path / "a.tif")
    assert_reads(tmp_path / "a.tif", CHANNELS / 65535)


def test_pages_that_are_left_out_are_named(tmp_path):
    appended(path := tmp_path / "a.tif")
    with pytest.warns(dk.DataWarning, match="only the first page"):
        np.testing.assert_allclose(read_image(path, channels=1)[..., 0], PLANES[0] / 65535, 1e-6)
    tifffile.imwrite(path, PLANES[0, :5], append=True)
    with pytest.warns(dk.DataWarning, match="left out 1 page"):
        read_image(path)


def test_an_animation_or_a_stack_that_is_cut_short_is_not_silent(tmp_path, caplog):
    first, second = (Image.fromarray(BYTES[..., n]) for n in range(2))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    with pytest.warns(dk.DataWarning, match="several frames"):
        read_image(tmp_path / "a.gif")
    appended(path := tmp_path / "a.tif")
    with tifffile.TiffFile(path) as file:
        end = file.pages[3].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.warns(dk.DataWarning, match=r"a\.tif may be damaged"):
        read_image(path)
    assert not caplog.records


def test_a_stray_stack_does_not_set_the_channels_of_a_folder():
    for counts, expected in ([1, 3, 1, 6], 3), ([1, 1, 6], 1), ([2, 2, 3], 2):
        assert sizing.working_channels(np.array([(8, 8, count) for count in counts])) == expected


def test_sixteen_bit_colour_keeps_its_low_bits(tmp_path):
    colour = np.ascontiguousarray(CHANNELS[..., :3])
    tifffile.imwrite(tmp_path / "a.tif", colour, photometric="rgb")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(colour))
    (tmp_path / "a.ppm").write_bytes(b"P6 14 10 65535\n" + colour.astype(">u2").tobytes())
    for name in "a.tif", "a.png", "a.ppm":
        assert_reads(tmp_path / name, colour / 65535)
    (tmp_path / "a.pgm").write_bytes(b"P5 14 10 65535\n" + PLANES[0].astype(">u2").tobytes())
    assert_reads(tmp_path / "a.pgm", PLANES[0] / 65535)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float16", "float64"])
def test_signed_values_read_as_their_array_does_with_or_without_a_negative_one(tmp_path, dtype):
    for shift in 0, 50:
        values = (PLANES[0] % 100).astype(dtype) - shift
        tifffile.imwrite(tmp_path / "a.tif", values)
        assert_reads(tmp_path / "a.tif", values)


@pytest.mark.parametrize(
    ("values", "white"), [(PLANES[0], 65535), (BYTES[..., 0], 255), (PLANES[0] > 99, 1)]
)
def test_white_is_zero(tmp_path, values, white):
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite")
    assert_reads(tmp_path / "a.tif", 1 - values / white)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK", "P"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_tiff_reads_like_the_same_png(tmp_path, mode, orientation):
    image, exif = Image.fromarray(BYTES[..., :3]).convert(mode), Image.Exif()
    exif[274] = orientation
    image.save(tmp_path / "a.tif", exif=exif)
    image.convert("L" if mode == "L" else "RGB").save(tmp_path / "a.png", exif=exif)
    assert_reads(tmp_path / "a.tif", read_image(tmp_path / "a.png"))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("ink", [0, 1])
def test_a_drawing_on_a_transparent_ground_stands_out(tmp_path, ink, dtype):
    strokes, white = PLANES[0] > 200, np.iinfo(dtype).max
    pixels = (np.dstack([np.full(strokes.shape, ink)] * 3 + [strokes]) * white).astype(dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    for name in "a.png", "a.tif":
        assert_reads(tmp_path / name, np.dstack([strokes == ink] * 3))


def test_premultiplied_alpha_is_not_applied_twice(tmp_path):
    pixels = np.full((4, 4, 4), [0, 51, 0, 102], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[0, 0], [0.6, 0.8, 0.6], atol=0.005)


def test_one_colour_image_is_not_a_batch():
    with pytest.raises(dk.InputError, match=r"X\[None\]"):
        as_sources(BYTES[..., :3])
    assert as_sources(BYTES[..., :3], is_batch=True).shape == (10, 14, 3, 1)
    with pytest.warns(dk.DataWarning, match="10 grey images"):
        dk.ImagePreprocessor().fit(BYTES[..., :3])


def test_a_small_file_that_unpacks_past_the_memory_is_refused_from_its_header(
    tmp_path, monkeypatch
):
    Image.new("RGBA", (1, 1)).save(path := tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 9000, 9000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((70, 1000, 1000), np.uint8), compression="zlib")
    monkeypatch.setattr("deepkernels.runtime.memory.available", lambda: 10**9)
    for name in "a.png", "a.tif":
        with pytest.raises(dk.InputError, match=f"{name}.*needs .* of memory"):
            read_image(tmp_path / name, (8, 8))


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_tiff_is_read_or_refused(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("deepkernels.runtime.memory.available", lambda: 10**7)
    tifffile.imwrite(path := tmp_path / "a.tif", PLANES[:2], compression="lzw")
    original, refused = path.read_bytes(), 0
    for _ in range(200):
        content = bytearray(original)
        content[rng.integers(220)] = rng.integers(256)
        path.write_bytes(content)
        try:
            assert np.isfinite(read_image(path)).all()
        except dk.InputError:
            refused += 1
    assert refused > 20


@pytest.mark.filterwarnings("ignore:.*without a label")
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["tumour, benign", "tumour, invasive", "tumour"], None),
        (["Smith, J", "Jones, J"], None),
        (["cat, dog", "cat", "dog"], [{"cat", "dog"}, {"cat"}, {"dog"}]),
        (["cat,dog", "dog,owl"], [{"cat", "dog"}, {"dog", "owl"}]),
        (["cup, red;plate", "plate"], [{"cup, red", "plate"}, {"plate"}]),
        (["cat", "NA", "", "n/a", "dog"], [{"cat"}, {"dog"}]),
    ],
)
def test_labels_in_a_table(texts, expected):
    cells = pd.DataFrame({"path": [f"{n}.png" for n in range(len(texts))], "label": texts})
    found = folders.labelled_by_table(cells, "labels.csv", None, False)
    assert found.labels == (expected or [{text} for text in texts])
