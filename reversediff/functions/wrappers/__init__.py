"""Other libraries' containers, holding tracked values."""
