"""What a matrix holds, and its reduction from genes to a few dozen components."""
