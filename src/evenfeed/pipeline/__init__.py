"""The one way from items to a batch: plan, read, render, targets."""
