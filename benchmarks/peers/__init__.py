"""The systems that LoopX is measured against."""
