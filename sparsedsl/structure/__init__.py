"""Labels, lists and networkx graphs, as checked index arrays."""
