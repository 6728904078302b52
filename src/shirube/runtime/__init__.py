"""The loop and what it needs. Start reading at `loop.py`."""
