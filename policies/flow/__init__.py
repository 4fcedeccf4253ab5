"""A small flow-matching chunk policy (Lipman et al., arXiv 2210.02747)."""
