"""Multiplying partials together before they meet the many directions of a dense matrix."""
