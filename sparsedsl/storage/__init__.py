"""Design matrices, and how users' arrays and frames become them."""
