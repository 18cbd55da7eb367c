"""From a graph to a cheaper one."""
