"""The sizes in which PyTorch's `linear_` functions work. They are reasoned, and not tuned.

Those functions compute the logits for one chunk of tokens at a time, and never hold them all.
"""

# The fewest tokens in a chunk. Each chunk reads the weight twice and updates its float32 gradient.
# From about this many tokens, an H100 spends longer on the matrix products than on that traffic.
MIN_LINEAR_CHUNK_TOKENS = 512
# The most tokens in a chunk. Their float32 logits take 1.2 GiB at 152 thousand classes.
MAX_LINEAR_CHUNK_TOKENS = 2048
# Where a matrix product of 16-bit floats cannot give float32, the weight must be widened first.
# That is done for this many classes at a time, so that no float32 copy of it all is needed.
WIDENED_CLASSES = 1024
