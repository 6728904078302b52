"""The `shirube` command. Each group of commands has a file, and `app.py` lists them.

What only some commands need, such as rich or a web server, is imported inside them.
"""

from shirube.cli.app import main

__all__ = ["main"]
