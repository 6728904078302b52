"""A local web page for trying an agent, and for reading its runs, approvals and users."""

from shirube.studio.launching import launch

__all__ = ["launch"]
