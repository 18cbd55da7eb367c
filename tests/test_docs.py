"""Every Python block in the README and the manual runs, each page in a namespace of its own."""

import importlib.util
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def code_of(page):
    """The page's Python blocks, on the lines where they stand, with the prose blanked out."""
    parts = BLOCK.split(page.read_text(encoding="utf-8"))
    return "".join(
        f"\n{part}" if index % 2 else "\n" * part.count("\n") for index, part in enumerate(parts)
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page).strip()],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_page_runs(page, tmp_path, monkeypatch):
    # As a real file, so that errors can quote the user's line.
    script = tmp_path / f"{page.stem}.py"
    script.write_text(code_of(page), encoding="utf-8")
    spec = importlib.util.spec_from_file_location("__main__", script)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    try:
        spec.loader.exec_module(module)
    finally:
        plt.close("all")
