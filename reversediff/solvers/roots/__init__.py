"""Roots and minima, differentiated by the implicit function theorem."""
