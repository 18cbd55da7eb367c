"""Forking while another thread is in the middle of a call."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

import reversediff as rd
from reversediff.engine.programs import Program
from tests.pitfalls.support import close


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_can_build_what_a_thread_was_building(monkeypatch):
    is_building, may_finish, build = threading.Event(), threading.Event(), Program._build

    def paused(program):
        if not is_building.is_set():
            is_building.set()
            may_finish.wait(60)
        return build(program)

    monkeypatch.setattr(Program, "_build", paused)
    tape, x = rd.GradientTape(lambda x: np.sum(x**2), 2, compile=True), np.ones(2)
    (thread := threading.Thread(target=tape.gradient, args=(x,))).start()
    assert is_building.wait(60)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: close(tape.gradient(x), 2 * x)
    )
    child.start()
    may_finish.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
