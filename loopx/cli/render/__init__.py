"""Turns the client's documents into text for a person."""
