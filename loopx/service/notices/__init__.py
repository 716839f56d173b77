"""Telling people what needs them, and hearing their answers in chat."""
