"""Names that the pages import."""

from loopx.client import Document
from loopx.web.api.inputs import summary

__all__ = ["Document", "summary"]
