"""Integrals, differentiated by Leibniz's rule."""
