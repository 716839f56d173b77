"""Where plug-in hosts find the helpers of `loopx.process.environment`."""

from loopx.process.environment import (
    REDACTED,
    Redactor,
    allowed_environment,
    missing_program,
    program_of,
    redact,
    secret_values,
)

__all__ = [
    "REDACTED",
    "Redactor",
    "allowed_environment",
    "missing_program",
    "program_of",
    "redact",
    "secret_values",
]
