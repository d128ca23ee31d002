"""The flow of the cells: its course, the evidence for it, and its field and lines on a map."""
