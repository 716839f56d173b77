"""Where plug-in hosts find `loopx.process.scratch.private_folder`."""

from loopx.process.scratch import private_folder

__all__ = ["private_folder"]
