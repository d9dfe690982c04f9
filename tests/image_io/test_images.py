import numpy as np
import pytest
from PIL import Image

import deepkernels as dk
from deepkernels.image_io import folders
from deepkernels.image_io.images import read_image, shape_of
from deepkernels.runtime import limits

RAMP = np.linspace(0, 1, 16 * 24).reshape(16, 24)
GREY = Image.fromarray((255 * RAMP).round().astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", GREY),
        ("colour.BMP", GREY.convert("RGB")),
        ("alpha.png", GREY.convert("RGBA")),
        ("palette.gif", GREY.convert("RGB").quantize()),
        ("print.jpg", GREY.convert("CMYK")),
        ("deep.png", Image.fromarray((65535 * RAMP).astype(np.uint16))),
        ("deep.tiff", Image.fromarray((65535 * RAMP).astype(np.int32))),
        ("float.tiff", Image.fromarray(RAMP.astype(np.float32))),
        ("größer.webp", GREY.resize((240, 160))),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    found = read_image(tmp_path / name, (16, 24), 3, guess_depth=True)
    np.testing.assert_allclose(found, np.dstack([RAMP] * 3), atol=0.03)


def test_exif_rotation_is_undone(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    GREY.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif)
    assert shape_of(tmp_path / "turned.jpg") == (16, 24, 1)
    np.testing.assert_allclose(read_image(tmp_path / "turned.jpg")[..., 0], RAMP, atol=0.03)


def test_transparency_is_white():
    assert read_image(Image.new("RGBA", (2, 2), (0, 0, 0, 0))).min() == 1


def test_faults_name_the_file(tmp_path, monkeypatch):
    GREY.save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:60])
    (tmp_path / "text.jpg").write_text("hello")
    for name in "cut.png", "text.jpg", "absent.png":
        with pytest.raises(dk.InputError, match=name):
            read_image(tmp_path / name)
    monkeypatch.setattr(limits, "PIXELS", 100)
    with pytest.raises(dk.InputError, match=r"whole\.png.*384 is past the limit"):
        read_image(tmp_path / "whole.png")


def test_a_folder_is_read_without_its_clutter(tmp_path):
    wanted = ["Ka\u0308se/a.JPG", "dog/deep/b.png"]
    for name in [
        *wanted,
        "dog/.DS_Store",
        "dog/._b.png",
        "dog/notes.txt",
        "__MACOSX/c.png",
        "loose.png",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    with pytest.warns(dk.DataWarning, match="loose.png"):
        found = folders.labelled_by_folder(tmp_path)
    assert found.paths == [tmp_path / name for name in wanted]
    assert found.labels == [{"Käse"}, {"dog"}]
