"""Tables with a row for each box."""
