import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from scipy.fft import dctn
from sklearn.datasets import load_sample_images

import deepkernels as dk
from deepkernels.duplicates import candidates, matching

CHINA, FLOWER = map(Image.fromarray, load_sample_images().images)
TEMPLE, BLOSSOM = CHINA.crop((60, 60, 360, 290)), FLOWER.crop((170, 90, 470, 320))
CHANGES = {
    "smaller": lambda image: image.resize((130, 100), Image.LANCZOS),
    "cropped": lambda image: image.crop((60, 0, 300, 184)),
    "trimmed": lambda image: image.crop((11, 17, 281, 222)),
    "mirrored": lambda image: image.transpose(Image.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.rotate(90, expand=True),
    "upside down": lambda image: image.rotate(180),
    "grey": lambda image: image.convert("L"),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "recompressed": lambda image: image,
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(images, **settings):
    for name, image in images.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        image.save(name, **settings)


def groups(paths=".", **settings):
    return [[path.as_posix() for path in group] for group in dk.find_duplicates(paths, **settings)]


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_is_found_and_the_original_comes_first(change):
    save({"a copy.jpg": CHANGES[change](TEMPLE)}, quality=40 if change == "recompressed" else 70)
    save({"original.jpg": TEMPLE, "other.jpg": BLOSSOM}, quality=92)
    assert groups() == [["original.jpg", "a copy.jpg"]]


def test_changes_add_up_and_many_copies_make_one_group():
    for name, image in ("temple", TEMPLE), ("blossom", BLOSSOM):
        save({f"{name}/{change}.jpg": CHANGES[change](image) for change in CHANGES})
        for change in "trimmed", "smaller", "mirrored", "turned", "brightened", "grey":
            image = CHANGES[change](image)
        save({f"{name}/all.jpg": image})
    expected = [sorted(p.as_posix() for p in Path(n).iterdir()) for n in ("blossom", "temple")]
    assert list(map(sorted, groups(n_jobs=1))) == expected
    assert groups(n_jobs=3) == groups(n_jobs=1)


def moved_part():
    image = TEMPLE.copy()
    image.paste(TEMPLE.crop((100, 90, 150, 140)), (112, 90))
    return image


@pytest.mark.parametrize(
    "other",
    [
        CHINA.crop((72, 66, 372, 296)),
        CHINA.rotate(2, Image.BICUBIC).crop((60, 60, 360, 290)),
        moved_part(),
        Image.merge("RGB", TEMPLE.split()[::-1]),
    ],
    ids=["panned", "tilted", "something moved", "other colours"],
)
def test_another_shot_is_no_copy(other):
    save({"one.jpg": TEMPLE, "other.jpg": other}, quality=90)
    assert groups() == []


def test_forms_that_differ_in_a_line_stay_apart_even_beside_a_thumbnail():
    for name in "Ada Lovelace", "Charles Babbage":
        page = Image.new("L", (500, 600), 255)
        lines = [f"Item {n}: " + "paid in full " * (1 + n * n % 5) for n in range(20)]
        text = "\n".join([*lines[:9], name, *lines[9:]])
        ImageDraw.Draw(page).multiline_text(
            (40, 40), text, 0, ImageFont.load_default(13), spacing=9
        )
        save({f"{name}.png": page})
    assert groups() == []
    save({"small.png": page.resize((100, 120), Image.LANCZOS)})
    assert [len(group) for group in groups()] == [2]


def test_blank_tiny_and_animated_files_are_copies_only_byte_for_byte():
    save({"white.png": Image.new("L", (50, 50), 255), "black.png": Image.new("L", (50, 50))})
    save({"dot.png": Image.new("RGB", (1, 1), "red")})
    for name, last in ("a.gif", BLOSSOM), ("b.gif", BLOSSOM.rotate(180)):
        TEMPLE.save(name, save_all=True, append_images=[last])
    assert groups() == []
    shutil.copy("white.png", "white 2.png")
    shutil.copy("a.gif", "a 2.gif")
    assert groups() == [["a.gif", "a 2.gif"], ["white.png", "white 2.png"]]


def test_depth_alpha_and_orientation_tags_hide_no_copy():
    exif = Image.Exif()
    exif[0x0112] = 6
    save({"tagged.jpg": TEMPLE}, exif=exif, quality=90)
    deep = Image.fromarray(np.asarray(TEMPLE.convert("L")).astype(np.uint16) * 16)
    save({"deep.tif": deep, "alpha.png": TEMPLE.convert("RGBA"), "ink.jpg": TEMPLE.convert("CMYK")})
    assert list(map(sorted, groups())) == [["alpha.png", "deep.tif", "ink.jpg", "tagged.jpg"]]


def test_several_names_of_one_file_are_no_copies():
    save({"photo.png": TEMPLE})
    Path("a link.png").symlink_to("photo.png")
    os.link("photo.png", "second name.png")
    assert groups([".", "photo.png", Path("photo.png").resolve()]) == []


def test_two_folders_give_only_the_copies_across_them():
    save({"train/a.png": TEMPLE, "train/b.png": BLOSSOM, "train/b2.jpg": BLOSSOM})
    save({"train/test/leak.jpg": CHANGES["mirrored"](TEMPLE)})
    assert groups("train", across="train/test") == [["train/a.png", "train/test/leak.jpg"]]
    Path("linked").mkdir()
    Path("linked/b.png").symlink_to("../train/b.png")
    assert groups("linked", across="train") == [["train/b.png", "linked/b.png", "train/b2.jpg"]]
    assert groups("train", across=[]) == []


def test_the_command_lists_groups_skips_bad_files_and_changes_nothing(run):
    save({"photos/é.png": TEMPLE, "photos/old/\x1b[2J.jpg": TEMPLE, "more/b.png": BLOSSOM})
    Path("photos/broken.jpg").write_bytes(Path("photos/é.png").read_bytes()[:200])
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    printed = run("duplicates", "photos")
    best, copy = printed.out.splitlines()
    assert best == f"1\tbest\t{Path('photos/é.png')}"
    assert copy.startswith("1\tcopy\t")
    assert "\x1b" not in copy
    assert "broken.jpg" in printed.err
    assert "2 images in 1 group" in printed.err
    printed = run("duplicates", "photos", "more")
    assert (printed.out, "No copies" in printed.err) == ("", True)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_mistakes_are_named(run):
    Path("empty").mkdir()
    Path("bad.jpg").write_text("no")
    assert "absent does not exist" in run("duplicates", "absent", status=2).err
    assert "holds no images" in run("duplicates", "empty", status=2).err
    assert "None of the images" in run("duplicates", ".", status=2).err
    for wrong in [TEMPLE], np.zeros((2, 8, 8)), 3:
        with pytest.raises(dk.InputError, match="among files"):
            dk.find_duplicates(wrong)
    assert dk.find_duplicates([]) == []


def test_a_signature_is_the_weighted_cosine_transform_of_its_window(rng):
    thumbnail = rng.random((1, 64, 64), np.float32)
    found = candidates._signatures(thumbnail, ((0, 1), (0.25, 1)))[1]
    spectrum = dctn(np.kron(thumbnail[0, :, 16:], np.ones((8, 8))))[:10, :10]
    radii = np.hypot(*np.indices((10, 10)))
    expected = (spectrum * radii)[(radii > 0) & (radii < 10)]
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected), atol=1e-3)


def test_the_inverted_file_finds_what_a_full_search_does(rng):
    thumbnails = np.kron(rng.random((200, 8, 8)), np.full((8, 8), 255)).astype(np.uint8)
    copies = [candidates.oriented(t, n % 8) for n, t in enumerate(thumbnails[:40])]
    noisy = (copies + rng.normal(0, 20, (40, 64, 64))).clip(0, 255).astype(np.uint8)
    index = candidates.SignatureIndex(np.concatenate([thumbnails, noisy]))
    found = index.search(np.arange(240), np.arange(240))
    pairs = {frozenset((pair.whole, pair.part)) for pair in found if pair.similarity > 0.9}
    assert pairs == {frozenset((n, 200 + n)) for n in range(40)}


def test_alignment_recovers_a_crop():
    whole, part = (
        np.asarray(image.convert("L").resize((64, 64)))
        for image in (TEMPLE, TEMPLE.crop((21, 0, 276, 200)))
    )
    window = matching.coarse_window(whole, part, (0, 0.9, 0.1, 0.9))
    np.testing.assert_allclose(window, (0, 200 / 230, 0.07, 0.92), atol=0.004)


def test_it_needs_no_pytorch():
    code = (
        "import sys, deepkernels as dk; dk.find_duplicates([]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
