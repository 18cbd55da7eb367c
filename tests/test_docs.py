"""Every Python block in the README and the manual runs, each page as a script of its own."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import reversediff as rd
from docs.page_code import code_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# These are too large for the README's command to install, so other parts of .ci run them.
NEIGHBOURS = "arviz|emcee|iminuit|jax|lmfit|nutpie|pymc|pyopencl|torch"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page).strip()],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_page_runs(page, tmp_path, monkeypatch):
    for library in re.findall(rf"^import ({NEIGHBOURS})\b", code_of(page), re.MULTILINE):
        pytest.importorskip(library)
    # As a real file, so that errors can quote the user's line.
    script = tmp_path / f"{page.stem}.py"
    script.write_text(code_of(page), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        plt.close("all")


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^\.\. auto\w+:: (\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(rd.__all__) <= set(listed)
