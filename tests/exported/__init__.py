"""A program that `torch.export` saved with version 0.2, and the script that saved it."""
