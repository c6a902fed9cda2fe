"""Finds runs and cases by their labels and by the text that they hold."""
