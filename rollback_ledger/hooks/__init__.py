"""Records a coding agent's conversations through its hooks, and undoes their turns. Only the command is public."""
