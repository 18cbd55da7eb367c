"""Derivatives at points where the chain rule has no value, though the function has a slope."""
