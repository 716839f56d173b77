"""The size limits. Input past one is refused, and output past one is cut."""

KB = 1024
MB = 1024 * KB

ID_LENGTH = 100
GOAL_BYTES = 8 * MB
NESTING = 20
TODOS = 10_000
PARALLEL = 64
LINKS = 500_000
"""Pairs of a todo and another that it waits for."""
TEXT_BYTES = 256 * KB
CONTEXT_CHARS = 64_000
"""What a plan says around one item."""
MESSAGE_BYTES = 16 * KB
UNANSWERED_MESSAGES = 50
RESULT_BYTES = 4 * MB
RESULT_FILE_BYTES = 32 * MB
"""Leaves room for a summary that has a whole log, which is cut."""
PROPOSED_TODOS = 200
SUMMARY_CHARS = 2_000
CHECK_OUTPUT_CHARS = 6_000
PROBE_OUTPUT_BYTES = 1 * MB
OBSERVATION_CHARS = 4_000
DIFF_CHARS = 16_000
