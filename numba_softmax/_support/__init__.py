"""Helpers for all the other folders. They have none of the maths, and import no other folder."""
