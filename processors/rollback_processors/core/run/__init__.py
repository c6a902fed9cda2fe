"""One run: `evolve` folds an event into its state, and `decide` says what is due for that state."""
