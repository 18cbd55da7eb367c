"""Cheaper forms of single nodes."""
