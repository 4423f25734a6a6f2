"""What the commands find out about a dataset, and the pictures and pages that show it."""
