"""Ready-made actions. Each connector is imported by its own name, so that none loads the needs of another."""
