"""The ragged groups' code for the CPU."""
