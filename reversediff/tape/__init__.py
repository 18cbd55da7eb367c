"""The flat record of what one run of the user's function did."""
