"""Complex numbers as pairs of real values, so that every graph stays real."""
