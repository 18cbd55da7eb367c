"""Running a script in a process of its own, which may crash."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_alone(source, folder=None, **settings):
    """What the script prints. Given a folder, it runs from a file there, as numba's cache needs."""
    source = "import numpy as np, reversediff as rd\n" + textwrap.dedent(source)
    command = [sys.executable, "-c", source]
    if folder is not None:
        command[1:] = [script := folder / "script.py"]
        if not script.exists():
            script.write_text(source)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **settings}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"exit {done.returncode}: {done.stderr[-1000:]}"
    return done.stdout.strip()
