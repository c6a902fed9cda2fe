"""Reads what a person asks for into a search."""
