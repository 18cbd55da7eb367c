"""Rules and annotations that users add."""

__all__: list[str] = []
