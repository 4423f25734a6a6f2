"""The strategies, which decide what an epoch holds."""
