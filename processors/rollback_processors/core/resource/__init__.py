"""One resource: who holds it, whose turn it is to be undone, and whether a read still speaks of a step (rule 6).

A resource's state is the set of its steps' `Use`s, and each of those is a fold of one run. So it does not depend on the
order of different runs' events, and every reader that has caught up with all partitions comes to the same answer.
Whoever is about to write first says so in the log, then catches up, and then asks. Of two who do, one sees the other.
"""
