import subprocess
import sys

import pytest

import deepkernels as dk
from deepkernels.runtime import memory, progress
from deepkernels.runtime.errors import warn
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.threads import run_tasks


def python(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_progress_gives_the_time_left_only_when_asked(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    for wanted in False, True:
        with progress.showing(wanted):
            for _ in progress.each(range(4), "Work"):
                clock[0] += 20
    assert capsys.readouterr().err.splitlines() == ["Work: 50%, 40 s left", "Work: 75%, 20 s left"]


def test_an_abandoned_loop_does_not_silence_the_next_job(capsys):
    with progress.showing(True):
        abandoned = progress.each(range(4), "Work")
        next(abandoned)
    with progress.showing(True):
        progress.note("Next")
    assert capsys.readouterr().err == "Next\n"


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


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("0::/slurm/job/step", "memory.max"),
        ("5:cpu:/other\n4:memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes"),
    ],
)
def test_a_limit_on_any_enclosing_control_group_counts(tmp_path, monkeypatch, membership, file):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "self")
    (tmp_path / "self").write_text(membership)
    for name, limit in ("slurm/job/step/memory.max", "max"), ("other/memory.max", "1"), (file, "2"):
        assert memory.available() > 0
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(limit)
    assert memory.available() == 0


def test_control_characters_reach_no_warning_error_or_note(capsys):
    hostile, shown = "a\x1b[2Jb", r"a\x1b[2Jb"
    with pytest.warns(dk.DataWarning) as caught, progress.showing(True):
        warn(hostile), progress.note(hostile)
    assert str(caught[0].message) == str(dk.InputError(hostile)) == shown
    assert capsys.readouterr().err == shown + "\n"


class Counter:
    @atomic_fit
    def fit(self, **attributes):
        vars(self).update(attributes)
        if "stop_" in attributes:
            raise KeyboardInterrupt


def test_a_refit_happens_wholly_or_not_at_all():
    model = Counter()
    model.fit(a_=1, b_=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(a_=2, stop_=2)
    assert vars(model) == {"a_": 1, "b_": 1}
    model.fit(a_=3)
    assert vars(model) == {"a_": 3}
