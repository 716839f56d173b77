"""Where plug-in hosts find the helpers of `loopx.process.environment`."""

from loopx.process.environment import allowed_environment, missing_program, program_of, redact

__all__ = ["allowed_environment", "missing_program", "program_of", "redact"]
