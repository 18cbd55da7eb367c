"""From a flat tape to a graph with loops, and from a graph to a cheaper one."""
