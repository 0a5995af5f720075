"""Between memory and a thread's registers. Types, strides, unaligned ends and options stop here."""
