"""Ctrl-C while a slow dependency is first imported must leave the library usable."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import signal, sys
import numpy as np, reversediff as rd

class Interrupter:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
for attempt in range(2):
    try:
        tape = rd.GradientTape(lambda x: np.sum(x * x), np.ones(1), compile=True)
        print(tape.gradient(np.ones(1)))
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("module", ["bytecode.concrete", "llvmlite.binding.targets"])
def test_an_interrupted_import_spoils_nothing(module):
    command = [sys.executable, "-c", SCRIPT.format(module=module)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert printed.split() == ["interrupted", "[2.]"]
