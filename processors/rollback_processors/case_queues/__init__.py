"""The compensation queue as a server hands it to subscribers. All that matters is kept with the log."""
