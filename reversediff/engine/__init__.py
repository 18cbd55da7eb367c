"""Serving calls: which recording holds, and which executor runs it."""
