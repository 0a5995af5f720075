"""Tests that need an NVIDIA GPU. Without one they skip."""
