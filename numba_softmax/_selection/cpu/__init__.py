"""Selection's code for the CPU."""
