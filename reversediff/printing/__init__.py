"""Graphs as text: listings, drawings and NumPy source."""
