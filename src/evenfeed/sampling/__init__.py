"""Which items an epoch holds, which rank gets them, and how far a run has come."""
