"""Readers for the benchmark data sets, each in its official layout."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.io import loadmat


@dataclass
class UciSet:
    """One set of Fernandez-Delgado et al. (2014), with its tuning split and four test splits."""

    name: str
    X: np.ndarray
    y: np.ndarray
    tuning: tuple
    splits: list


def uci(data):
    """Return the UCI sets under `data/uci`, smallest first."""
    sets = []
    for path in sorted((data / "uci").glob("*/*_R.dat")):
        table = np.loadtxt(path, skiprows=1)
        tuning, splits = (
            _index_pairs(path.parent / name) for name in ("conxuntos.dat", "conxuntos_kfold.dat")
        )
        labels = table[:, -1].astype(int)
        sets.append(UciSet(path.parent.name, table[:, 1:-1], labels, tuning[0], splits))
    if not sets:
        raise SystemExit(f"No UCI sets under {data / 'uci'}; name their folder with --data.")
    return sorted(sets, key=lambda found: len(found.y))


def _index_pairs(path):
    lines = [np.array(line.split(), int) for line in path.read_text().strip().splitlines()]
    return list(zip(lines[::2], lines[1::2], strict=True))


def regression(data):
    """Return `{name: (X, y)}` for the CSV files under `data/regression`, whose target is last."""
    tables = {
        path.stem: pd.read_csv(path).to_numpy(float)
        for path in sorted((data / "regression").glob("*.csv"))
    }
    return {name: (table[:, :-1], table[:, -1]) for name, table in tables.items()}


def cifar10(folder, split):
    """Return the images and labels of the "train" or "test" batches in `folder`."""
    paths = sorted(folder.glob("data_batch_*.bin" if split == "train" else "test_batch.bin"))
    if not paths:
        raise SystemExit(f"No CIFAR-10 batches in {folder}.")
    records = np.concatenate([np.fromfile(path, np.uint8).reshape(-1, 3073) for path in paths])
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(images), records[:, 0].astype(int)


def svhn(folder, split):
    """Return the images and digits of the "train" or "test" file in `folder`."""
    content = loadmat(folder / f"{split}_32x32.mat")
    images = np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2))
    return images, content["y"].ravel().astype(int) % 10


def balanced_draw(labels, size, seed):
    """Return the indices of `size` examples, equally many of each class."""
    generator = np.random.default_rng(seed)
    classes = np.unique(labels)
    return np.concatenate(
        [
            generator.permutation(np.flatnonzero(labels == c))[: size // len(classes)]
            for c in classes
        ]
    )


def voc(folder, split):
    """Return the paths, and labels (images, 20) of 1 (present), -1 (absent) or 0 (difficult)."""
    lists = sorted((folder / "ImageSets/Main").glob(f"*_{split}.txt"))
    if not lists:
        raise SystemExit(f"No VOC lists in {folder}.")
    tables = [np.loadtxt(path, dtype=str) for path in lists]
    paths = [folder / "JPEGImages" / f"{name}.jpg" for name in tables[0][:, 0]]
    return paths, np.column_stack([table[:, 1].astype(int) for table in tables])


def pmlb(data):
    """Return `{name: (X, y)}` for the Penn Machine Learning Benchmarks under `data/pmlb`."""
    paths = sorted((data / "pmlb").glob("*.tsv.gz"))
    tables = {path.name.split(".")[0]: pd.read_csv(path, sep="\t") for path in paths}
    return {
        name: (table.drop(columns="target").to_numpy(float), table["target"].to_numpy(float))
        for name, table in tables.items()
    }


@dataclass
class TabArenaSet:
    """One set of Erickson et al. (2025), with its first split and the `published` errors on it."""

    name: str
    metric: str
    X: pd.DataFrame
    y: pd.Series
    is_train: np.ndarray
    published: pd.Series


def tabarena(data):
    """Return the sets that `data/tabarena/sets.csv` lists."""
    folder, sets = data / "tabarena", []
    published = pd.read_csv(folder / "published.csv", index_col=["set", "method"])["error"]
    for row in pd.read_csv(folder / "sets.csv").itertuples():
        X = pd.read_csv(folder / f"{row.name}.csv", keep_default_na=False, na_values=[""])
        y, is_train = X.pop(row.target), (X.pop("part") == "train").to_numpy()
        sets.append(TabArenaSet(row.name, row.metric, X, y, is_train, published[row.name]))
    return sets
