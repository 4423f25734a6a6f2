"""Pictures of what a model gets."""
