"""Taking host arrays through the GPU and back, a chunk at a time, in a fixed amount of memory.

pipeline.py          The *trip*: sends a step's chunks through the buffers. Start here.
bound_operation.py   A step together with its arrays, which can be sliced into chunks.
chunks.py            Chooses the chunks' shape.
packing.py           Places a chunk's operands in a transfer buffer.
buffers.py           A *transfer buffer*: the pinned memory that a chunk travels through.
gpu_buffers.py       A real GPU's transfer buffers. It is apart because it imports CUDA.
long_rows.py         Rows that do not fit in one chunk.
"""
