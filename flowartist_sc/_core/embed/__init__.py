"""The networks xi and psi: their targets, losses and training, and the placing of new cells."""
