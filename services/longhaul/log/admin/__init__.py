"""What an operator does with the whole log: rebuild, verify and status."""
