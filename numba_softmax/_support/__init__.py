"""Helpers that know nothing of softmax."""
