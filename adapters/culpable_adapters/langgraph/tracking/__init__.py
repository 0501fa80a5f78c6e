"""Records one call of a graph as steps, edges and checks."""
