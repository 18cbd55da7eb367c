"""Importing the slow parts late, without letting Ctrl-C leave them half loaded."""

import importlib
import sys
import threading
from contextlib import suppress


def load_whole(module: str) -> None:
    """Import on another thread, which Ctrl-C does not reach.

    An interrupted package stays broken for the rest of the process. Any error is left for the
    caller's own `import` statement to raise.
    """

    def load() -> None:
        with suppress(Exception):
            importlib.import_module(module)

    if module not in sys.modules:
        worker = threading.Thread(target=load)
        worker.start()
        worker.join()
