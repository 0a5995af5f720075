"""The public functions, with a file for each family."""
