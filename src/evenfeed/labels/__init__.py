"""The item-by-class counts that strategies read, and the inputs that give them."""
