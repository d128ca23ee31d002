"""Velocity from counts: neighbour averages, the resting model, and the genes' votes for motion."""
