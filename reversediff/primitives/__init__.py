"""The operations that tapes are made of, each beside its derivative rule."""
