"""The reverse sweep of a tape itself, with no graph."""
