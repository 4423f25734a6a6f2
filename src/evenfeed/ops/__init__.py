"""The steps of augmentation. Each edits a draft of the plan, or makes a new source."""
