"""From a call's arguments to a checked description of its rows. No array is read or written."""
