"""SciPy, each part loaded once the user has imported what it covers."""
