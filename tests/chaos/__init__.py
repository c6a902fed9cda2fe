"""`make chaos`: real processes under `kill -9`, SIGSTOP and broker restarts, held to the simulation's judge."""
