import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import deepkernels as dk
from deepkernels.metrics import average_precision
from deepkernels.retrieval import descriptor, encoder, regions, vlad
from deepkernels.retrieval.descriptor import describe_grid
from deepkernels.retrieval.projection import Sketch, fit_projection

CPU = torch.device("cpu")
CHINA, FLOWER = load_sample_images().images
CORNERS = [(CHINA, 150, 0), (CHINA, 100, 150), (CHINA, 300, 100), (CHINA, 200, 400)]
CORNERS += [(CHINA, 310, 500), (CHINA, 190, 250), (FLOWER, 100, 200), (FLOWER, 220, 320)]
CORNERS += [(FLOWER, 0, 0), (FLOWER, 310, 450)]


def view(number, shift=0):
    photo, top, left = CORNERS[number]
    return photo[top + shift :][:96, left + shift :][:, :110]


@pytest.fixture(scope="module", autouse=True)
def _few_patches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "_PATCHES_TO_LEARN_FROM", 300)
        patch.setattr("deepkernels.networks.network._LEAST_PATCHES", 2000)
        yield


@pytest.fixture
def narrow(monkeypatch):
    """The published descriptors with few filters."""
    for kind in "raw", "white", "grad":
        design = descriptor.DESIGNS[kind]
        layers = [(patch, pool, 16, sigma) for patch, pool, _, sigma in design.layers]
        monkeypatch.setitem(descriptor.DESIGNS, kind, design._replace(layers=layers, components=16))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("ten")
    for number in range(10):
        Image.fromarray(view(number)).save(path / f"{number}.png")
    return path


@pytest.fixture(scope="module")
def index(folder):
    return dk.ImageIndex().fit(folder)


def found_again(index):
    queries = ((view(number, 7) * 0.85).astype(np.uint8) for number in range(10))
    return sum(index.search(q, 1)[0][0].stem == str(n) for n, q in enumerate(queries))


def test_ten_images_are_found_from_shifted_darker_views(index, folder):
    assert found_again(index) == 10
    paths, scores = zip(*index.search(folder / "3.png", k=99), strict=True)
    assert (len(paths), paths[0], scores[0]) == (10, folder / "3.png", pytest.approx(1, abs=1e-5))
    assert index.search(view(4).astype(float))[0][0] == folder / "4.png"
    assert list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 256},
        {"descriptor": "mix"},
        {"descriptor": "white", "regions": "hessian-affine", "max_regions": 30},
    ],
    ids=str,
)
def test_other_pipelines_find_most(folder, narrow, tmp_path, settings):
    dk.save(dk.ImageIndex(**settings).fit(folder), tmp_path / "index")
    assert found_again(dk.load(tmp_path / "index")) >= 8


@pytest.mark.parametrize("kind", ["dense", "hessian-affine"])
def test_blank_and_tiny_images_are_indexed(tmp_path, kind):
    Image.new("RGB", (80, 60), "white").save(tmp_path / "white.png")
    Image.new("L", (2, 3)).save(tmp_path / "black.png")
    for paths in [tmp_path / "black.png"], tmp_path:
        index = dk.ImageIndex(regions=kind).fit(paths)
        assert np.isfinite(index.search(view(0))[0][1])
    assert index.search(tmp_path / "white.png")[0] == (tmp_path / "white.png", pytest.approx(1))


def test_the_commands_add_and_drop_without_refitting(run, index, folder, tmp_path, monkeypatch):
    shutil.copytree(folder, "photos")
    assert "10 images" in run("index", "photos", "-o", "index").out
    Path("photos/0.png").unlink()
    Path("photos/broken.jpg").write_text("no")
    Image.fromarray(view(0)).save("photos/new é.png")
    Image.fromarray(view(1, 9)).save("photos/1.png")
    printed = run("index", "photos", "-o", "index")
    assert "10 images (2 new or changed, 1 dropped)" in printed.out
    assert "broken.jpg" in printed.err
    words = dk.load("index").encoder_.vocabularies[0]
    np.testing.assert_allclose(words, index.encoder_.vocabularies[0], atol=1e-4)

    monkeypatch.chdir("photos")
    lines = run("search", "../index", folder / "0.png", "-k", 7, "--sheet", "../sheet.png").out
    assert lines.splitlines()[0] == f"1\t1.0000\t{tmp_path.resolve() / 'photos/new é.png'}"
    assert len(lines.splitlines()) == 7
    with Image.open("../sheet.png") as sheet:
        assert sheet.size == (1496, 548)
    assert "also an input" in run("search", "../index", "1.png", "--sheet", "2.png", status=2).err
    assert "--refit" in run("index", ".", "-o", "../index", "--descriptor", "raw", status=2).err
    run("index", ".", "-o", "../index", "--refit")
    assert not np.array_equal(dk.load("../index").encoder_.vocabularies[0], words)


def test_an_interrupted_run_and_a_foreign_file_are_left_whole(run, index, folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    shutil.copytree(folder, "photos")
    dk.save(index, "index")
    dk.save(dk.DenseKernel(), "model")
    before = [Path(name).read_bytes() for name in ("index", "model")]
    assert "not one from" in run("index", "photos", "-o", "model", status=2).err
    assert "not one from" in run("predict", "index", "photos", status=2).err
    monkeypatch.setattr(vlad, "aggregate", interrupt)
    run("index", "photos", "-o", "index", status=130)
    assert [Path(name).read_bytes() for name in ("index", "model")] == before


@pytest.mark.parametrize(
    ("kind", "features"), [("raw", 41_472), ("white", 32_768), ("grad", 50_176), ("colour", 2048)]
)
def test_the_descriptors_have_the_published_sizes(kind, features):
    architecture = descriptor.DESIGNS[kind].architecture()
    (rows, columns) = architecture._sizes((51, 51))[-1][1]
    assert rows * columns * architecture.layers[-1].filters == features


@pytest.mark.parametrize("approximation", ["nystrom", "gaussian"])
def test_a_patch_matches_its_shifted_self(narrow, monkeypatch, approximation):
    monkeypatch.setattr("deepkernels.networks.gaussian._EPOCHS", 1)
    places = [(top, left) for top in range(150, 370, 36) for left in range(0, 580, 58)]
    patches, shifted = (np.array([CHINA[t + s :, x:][:51, :51] for t, x in places]) for s in (0, 2))
    model = dk.CKNDescriptor("grad", approximation=approximation).fit(patches)
    similarities = model.transform(shifted / 255) @ model.transform(patches).T
    assert np.mean(similarities.argmax(axis=1) == np.arange(len(places))) > 0.95


def test_windows_of_a_shared_map_are_like_patches_cut_out(index):
    model, image = index.encoder_.descriptors[0], CHINA[150:225, 100:187] / np.float32(255)
    cut = [image[top:, left:][:51, :51] for top in (0, 12, 24) for left in (0, 12, 24, 36)]
    cosines = np.sum(describe_grid(model, image, 12) * model.transform(np.array(cut)), axis=1)
    assert cosines.min() > 0.9


def test_regions_turn_with_the_image():
    image = CHINA[120:249, 100:229] / np.float32(255)
    first, turned = (regions.HessianAffine(20).find(way, "cpu") for way in (image, np.rot90(image)))
    flat = [normalize((r.patches - 0.4).reshape(20, -1)) for r in (first, turned)]
    assert np.median((flat[0] @ flat[1].T).max(axis=1)) > 0.95


def test_vlad_is_its_definition(rng):
    descriptors, words = rng.normal(size=(50, 4)), rng.normal(size=(6, 4))
    sums = np.zeros_like(words)
    for row in descriptors:
        nearest = np.linalg.norm(words - row, axis=1).argmin()
        sums[nearest] += row - words[nearest]
    roots = (np.sign(sums) * np.abs(sums) ** 0.5).ravel()
    np.testing.assert_allclose(vlad.aggregate(descriptors, words), roots / np.linalg.norm(roots))


def test_projections_are_semi_whitened_pca_or_keep_inner_products(rng):
    rows = (rng.normal(size=(200, 40)) * 0.7 ** np.arange(40) + 1).astype(np.float32)
    pca = PCA(5).fit(rows)
    expected = normalize(pca.transform(rows) / pca.singular_values_**0.5)
    found = fit_projection(rows.copy(), 5, 0, CPU)(rows)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-3)
    few = normalize(rng.normal(size=(10, 3)) @ rng.normal(size=(3, 8000))).astype(np.float32)
    sketch = fit_projection(few.copy(), 2000, 0, CPU)
    assert isinstance(sketch, Sketch)
    np.testing.assert_allclose(sketch(few) @ sketch(few).T, few @ few.T, atol=0.08)


def test_average_precision_takes_trapezoids():
    assert average_precision(np.array([1, 1, 0])) == 1
    assert average_precision(np.array([0, 1, 0, 1])) == pytest.approx(
        (0 + 1 / 2 + 1 / 3 + 1 / 2) / 4
    )


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_query_matches_like_an_upright_one(index, turns):
    ((path, score),) = index.search(np.rot90(view(3), turns), k=1)
    assert (path.stem, score > 0.6) == ("3", True)
