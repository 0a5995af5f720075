"""Running a call where its arrays live. Start at `dispatch.py`."""
