import subprocess
import sys

import pytest

import deepkernels as dk
from deepkernels.runtime import memory, progress
from deepkernels.runtime.threads import run_tasks


def python(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_progress_gives_the_time_left_only_when_asked(monkeypatch, capsys):
    clock = iter(range(0, 10_000, 20))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    list(progress.each(range(4), "Quiet"))
    with progress.showing(True):
        list(progress.each(range(4), "Work"))
    assert capsys.readouterr().err.splitlines() == ["Work: 50%, 40 s left", "Work: 75%, 20 s left"]


def test_a_failed_task_raises_in_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda number: 1 / number, range(10), 2)


def test_the_budget_follows_its_variable(monkeypatch):
    monkeypatch.setenv("DEEPKERNELS_MEMORY", "1.5 gb")
    assert memory.budget() == 1.5e9
    monkeypatch.setenv("DEEPKERNELS_MEMORY", "plenty")
    with pytest.raises(dk.InputError, match="such as 500MB"):
        memory.budget()


def test_the_command_line_starts_without_the_heavy_libraries():
    loaded = python("import sys, deepkernels.cli; print(*sys.modules)").split()
    assert not {"numpy", "pandas", "sklearn", "numba", "torch"} & set(loaded)


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(dk, name).__doc__ for name in dk.__all__)
    assert set(dk.__all__) == {*dk._HOMES, "architectures"}


def test_the_core_works_alone_and_names_each_extra():
    printed = python("""
import sys
from importlib.machinery import PathFinder
EXTRAS = "torch transformers huggingface_hub matplotlib zarr distributed numba_cuda".split()
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in EXTRAS else find(name, *rest)
import numpy as np, pandas as pd, deepkernels as dk
images = np.random.default_rng(0).random((4, 24, 24))
print(dk.ImageClassifier().fit(images, [0, 0, 1, 1]).method_)
dk.NTKRegressor().fit(images[0], images[1, 0])
for use in (
    lambda: dk.CKN,
    lambda: dk.ImageClassifier(backbone="a/b").fit(images, [0, 0, 1, 1]),
    lambda: dk.store_gram(dk.DenseKernel(), images[0], path="never/written"),
    lambda: dk.plot_pairwise(pd.DataFrame({"a": [1], "b": [2]}), "a", "b"),
    lambda: dk.ConvKernel(dk.architectures.cntk(1), device="cuda")(images),
):
    try:
        use()
    except ImportError as error:
        print(str(error).split("[")[1].split("]")[0])
""")
    assert printed.split() == ["exact", "vision", "vision", "cluster", "plot", "cuda"]
