"""The line that a long set-up shows."""

import io
import sys
import threading

import numpy as np
import pytest

import reversediff as rd
from reversediff import progress


class Screen(io.StringIO):
    is_terminal = True

    def __init__(self):
        super().__init__()
        self.has_shown_the_model = threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "wait(" in text:
            self.has_shown_the_model.set()
        return super().write(text)


class File(Screen):
    is_terminal = False


class Notebook(File):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def shown(monkeypatch):
    """What a stream receives while a model is recorded that waits to see its own line."""

    def record(stream, seconds, patience=0):
        def slow(x):
            rd.skip(stream.has_shown_the_model.wait)(seconds) or wait(0)
            return np.sum(x**2)

        def wait(_):
            pass

        monkeypatch.setattr(progress, "_PATIENCE", patience)
        monkeypatch.setattr(progress, "_REDRAW", 0.01)
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setenv("COLUMNS", "200")
        assert rd.GradientTape(slow, (2,)).gradient(np.ones(2)).tolist() == [2, 2]
        return stream.getvalue()

    return record


@pytest.mark.parametrize("kind", [Screen, Notebook])
def test_one_line_names_the_stage_and_the_place_and_is_erased(kind, shown):
    text = shown(kind(), 60)
    assert "reversediff: recording" in text and "test_progress.py:" in text
    assert "\n" not in text and text.split("\r")[-2].isspace()


def test_nothing_goes_to_a_file(shown):
    assert shown(File(), 0.1) == ""


def test_a_short_set_up_shows_nothing(shown):
    assert shown(Screen(), 0, patience=600) == ""


def test_it_can_be_turned_off(shown, monkeypatch):
    monkeypatch.setenv("REVERSEDIFF_PROGRESS", "0")
    assert shown(Screen(), 0.1) == ""
