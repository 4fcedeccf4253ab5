"""Playing many episodes, and what they add up to."""
