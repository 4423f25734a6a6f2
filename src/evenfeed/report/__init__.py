"""What the commands find out about a dataset, and the pictures and pages that show it."""

USUAL_EPOCHS = 100
"""The training that advice is for, unless the user says otherwise. It is Ultralytics' default."""
