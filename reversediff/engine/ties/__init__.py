"""Derivatives at exact ties, where the code that runs says nothing about the points nearby."""
