"""Where images are kept, and how they are decoded and cached."""
