"""Host arrays through the GPU, a chunk at a time. Start at `pipeline.py`."""
