"""The sizes in which PyTorch's `linear_` functions work. They are reasoned, and not tuned."""

# Each chunk of tokens reads the weight twice and updates its float32 gradient. From about this
# many tokens, an H100 spends longer on the products than on that traffic.
MIN_LINEAR_CHUNK_TOKENS = 512
MAX_LINEAR_CHUNK_TOKENS = 2048  # 1.2 GiB of float32 logits at 152 thousand classes.
WIDENED_CLASSES = 1024  # Rows of a half weight at a time, where a product cannot give float32.
