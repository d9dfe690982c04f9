"""The code in the README and the guides runs, and the references are complete."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from PIL import Image
from samples import customers, stripes, write_folder

import deepkernels as dk
from deepkernels.cli import app

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, run, tmp_path):
    customers().to_csv(tmp_path / "customers.csv", index=False)
    write_folder(tmp_path / "photos", *stripes())
    Image.fromarray(stripes()[0][0]).save(tmp_path / "photo.jpg")
    blocks, names = EXAMPLE.findall(page.read_text()), {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else []:
            if line.startswith("deepkernels "):
                run(*shlex.split(line, comments=True)[1:])


def test_every_public_name_is_in_the_api_reference():
    listed = set(re.findall(r"::: deepkernels\.(\w+)", (ROOT / "docs/api.md").read_text()))
    assert set(dk.__all__) <= listed


def test_the_command_reference_lists_exactly_the_flags():
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in p.opts + p.secondary_opts}
    listed = set(re.findall(r"`(--[\w-]+)`", (ROOT / "docs/commands.md").read_text()))
    assert {flag for flag in flags if flag.startswith("--")} == listed
