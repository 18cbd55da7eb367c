"""Checking arguments as SciPy does."""

from typing import Any

import numpy as np


def require(condition: Any, message: str) -> None:
    """Raise unless it holds throughout. A tracked condition becomes a guard."""
    if not (np.all(condition) if np.ndim(condition) else condition):
        raise ValueError(message)
