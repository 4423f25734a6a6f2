"""How masks are stored, and how they are drawn."""
