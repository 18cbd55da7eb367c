"""Computing only the elements that are chosen: by a gather, or as the winners of an extremum."""
