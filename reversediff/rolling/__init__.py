"""From a flat tape to a graph, with the loops that Python unrolled rolled up again."""
