"""k-means and its constrained variants."""
