"""The core's public functions. Those of the add-ons are in the `api.py` of each one's folder."""
