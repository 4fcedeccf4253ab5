"""`tune`: finding the strategy, horizon, join and monitor that suit a policy."""
