"""Programs that `torch.export` saved with versions 0.2 and 0.3, and the script that saved them."""
