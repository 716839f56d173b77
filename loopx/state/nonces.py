"""Random names that must not repeat, and need not be secret."""

import os
import random

# Not os.urandom, which gives up the GIL, nor the shared generator, which a Python host may seed.
_generator = random.Random()
os.register_at_fork(after_in_child=_generator.seed)


def nonce(size: int) -> str:
    """Return `size` bytes, in hexadecimal."""
    return _generator.randbytes(size).hex()
