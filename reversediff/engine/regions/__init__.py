"""Making a traced region into a graph, running it, and putting it on the tape."""
