"""The Python in the pages. The tests run all of it, and Sphinx runs what draws a figure."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FIGURE = re.compile(r"""savefig\(["'](.+?)["']""")


def code_of(page: Path) -> str:
    """The page's Python blocks, on the lines where they stand, with the prose blanked out."""
    parts = _BLOCK.split(page.read_text(encoding="utf-8"))
    return "".join(
        f"\n{part}" if index % 2 else "\n" * part.count("\n") for index, part in enumerate(parts)
    )


def draw_figures(app) -> None:
    """Run each page that saves a figure and is newer than it, in the `figures` folder beside it."""
    docs = Path(app.srcdir)
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": str(docs.parent)}
    for page in sorted(docs.rglob("*.md")):
        code, folder, edited = code_of(page), page.parent / "figures", page.stat().st_mtime
        figures = [folder / name for name in _FIGURE.findall(code)]
        if all(figure.exists() and figure.stat().st_mtime > edited for figure in figures):
            continue
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            script = Path(scratch, "page.py")
            script.write_text(code, encoding="utf-8")
            subprocess.run([sys.executable, script], cwd=folder, env=environment, check=True)


def setup(app) -> dict[str, bool]:
    app.connect("builder-inited", draw_figures)
    return {"parallel_read_safe": True}
