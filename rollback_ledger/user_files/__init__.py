"""Reads the files that users write themselves: their code, and their settings in any encoding."""
