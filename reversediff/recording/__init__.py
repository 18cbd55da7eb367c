"""Running the user's function so that what it does lands on a tape."""
