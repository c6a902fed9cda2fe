"""Finds the rows that are in the way of an undo, and the newer step that put them there, if it was one of ours."""

from collections.abc import Iterator
from typing import NamedTuple

from rollback_ledger.connectors.postgres.changes import LIVE_TEXT, Changes
from rollback_ledger.connectors.postgres.connections import Connection, one_row
from rollback_ledger.connectors.postgres.showing import differences, values_of, which_row
from rollback_ledger.connectors.postgres.tables import (
    ForeignKey,
    Table,
    describe,
    listed,
    references_from,
    references_to,
)
from rollback_producers.errors import Conflict, Covered

_MOST_ROWS = 5


class Obstacle(NamedTuple):
    words: str
    rows: int
    """How many there are of its kind."""
    newer_step: str | None = None


class Obstacles:
    def __init__(self, connection: Connection, changed: list[Changes]) -> None:
        self._connection = connection
        self._changed = changed
        self._step = changed[0].step

    def newer_step_on_our_rows(self) -> str | None:
        """Even if it left them as they were before: its own undo would then bring this step's change back."""
        standing = f"rollback_ledger.steps WHERE number > {self._step} AND undone IS NULL"
        query = f"""
            SELECT (SELECT step_id FROM {standing} AND number = min(newer.step))
            FROM rollback_ledger.changes ours, LATERAL (
                SELECT step FROM rollback_ledger.changes WHERE row_key = ours.row_key AND step > {self._step} OFFSET 0
            ) newer
            WHERE ours.step = {self._step} AND EXISTS (SELECT FROM {standing})
                AND EXISTS (SELECT FROM {standing} AND number = newer.step OFFSET 0)"""
        found: str | None = one_row(self._connection, query)[0]
        return found

    def lock_rows(self) -> None:
        """This also waits for whoever is adding a child to one of them."""
        for changes in self._changed:
            if (table := changes.table).key:
                self._connection.execute(f"""
                    SELECT count(*) FROM (
                        SELECT FROM ONLY {table.name} live JOIN {changes.parsed()} change
                        ON {table.same_key("live", "(change.image)")} FOR UPDATE OF live) locked""")

    def conflict(self) -> Conflict | None:
        searches = (self._changed_rows, self._moved_rows, self._newer_children, self._lost_parents, self._taken_values)
        kinds = [found for search in searches for changes in self._changed if (found := list(search(changes)))]
        obstacles = [obstacle for found in kinds for obstacle in found]
        newer = self.newer_step_on_our_rows() or next(filter(None, (each.newer_step for each in obstacles)), None)
        if not obstacles and newer is None:
            return None
        sentences = ["Nothing was undone."]
        if newer is not None:
            sentences.append(f"The newer step {newer} has changed rows that this undo needs, and must be undone first.")
        sentences += [f"{obstacle.words}." for obstacle in obstacles[:_MOST_ROWS]]
        if (more := sum(max(len(found), found[0].rows) for found in kinds) - _MOST_ROWS) > 0:
            sentences.append(f"{more:,} more rows are in the way.")
        return Conflict(" ".join(sentences)) if newer is None else Covered(" ".join(sentences), newer)

    def has_moved_rows(self) -> bool:
        return any(any(self._moved_rows(changes)) for changes in self._changed)

    def _changed_rows(self, changes: Changes) -> Iterator[Obstacle]:
        table = changes.table
        if not table.key:
            query = f"""
                SELECT count(*) OVER (), {values_of(table, "(image)")}, copies, copies_after
                FROM {changes.compared} change WHERE NOT is_as_left AND NOT (is_as_before AND after IS NULL)
                LIMIT {_MOST_ROWS}"""
            for rows, values, copies, left in self._connection.execute(query):
                yield Obstacle(f"{which_row(table, values)} is there {copies} times, and the step left {left}", rows)
            return
        states = ", ".join(
            f"CASE WHEN {text} IS NOT NULL THEN {values_of(table, f'({text}::{table.name})')} END"
            for text in ("before", "after", "now")
        )
        query = f"""
            SELECT rows, {states} FROM (
                SELECT count(*) OVER () AS rows, before, after, now FROM {changes.compared} change
                WHERE NOT (is_as_before OR is_as_left) LIMIT {_MOST_ROWS}) first"""
        for rows, before, left, now in self._connection.execute(query):
            if now is None:
                words = "has been deleted since"
            elif left is None:
                words = f"was deleted, and another row has its key: {differences(table, None, before, now)}"
            else:
                words = f"has been changed since: {differences(table, before, left, now)}"
            yield Obstacle(f"{which_row(table, left or before)} {words}", rows)

    def _moved_rows(self, changes: Changes) -> Iterator[Obstacle]:
        """An inserted row that is gone may live on under another key, as a newer row with all its other values."""
        table = changes.table
        others = [name for name in table.insertable if name not in table.key]
        if not (changes.inserted and table.key and others):
            return
        is_missing = "before IS NULL AND is_as_before"
        if not changes.has_row(self._connection, is_missing):
            return
        missing = f"FROM {changes.compared} change WHERE {is_missing}"
        root = self._table(table.root)
        query = f"""
            SELECT count(*) OVER (), {values_of(root, "live")} FROM {self._all_of(root)} live
            WHERE age(live.xmin) < (SELECT age(writer::xid) FROM rollback_ledger.steps WHERE number = {self._step})
                AND (ROW({listed("live", others)})::text IN (SELECT ROW({listed("(image)", others)})::text {missing}))
                    IS TRUE
                AND NOT {self._is_ours(root, "before")} AND NOT {self._is_ours(root, "after")}
            LIMIT {_MOST_ROWS}"""
        for rows, values in self._connection.execute(query):
            yield Obstacle(f"{which_row(root, values)} looks like a row of this step whose key has been changed", rows)

    def _newer_children(self, changes: Changes) -> Iterator[Obstacle]:
        for link in references_to(self._connection, changes.table):
            child, goes = self._table(link.child), self._loses_its_value(changes, link)
            query = f"""
                SELECT count(*) OVER (), {values_of(child, "live")}, {self._row_key(child)}
                FROM {changes.parsed("after IS NOT NULL", "after")} change
                JOIN {self._all_of(child)} live ON {link.links("(change.image)", "live")}
                WHERE {goes} AND NOT {self._is_ours(child, "after")} AND NOT {self._is_ours(child, "before")}
                LIMIT {_MOST_ROWS}"""
            for rows, values, row_key in self._connection.execute(query).fetchall():
                row = which_row(child, values, link.child_columns)
                words = f"{row} now refers to a row of {changes.table.name} that the undo would take away"
                yield Obstacle(words, rows, self._newer_step(f"row_key = {row_key}"))

    def _loses_its_value(self, changes: Changes, link: ForeignKey) -> str:
        """Whether the undo would leave children of the row `change` without a parent, or cascade to them."""

        def value(row: str) -> str:
            return f"ROW({listed(row, link.parent_columns)})::text"

        def is_not_among(condition: str) -> str:
            earlier = f"SELECT {value('(image)')} FROM {changes.parsed(condition)} earlier"
            return f"({value('(change.image)')} IN ({earlier})) IS NOT TRUE"

        if not link.has_action:
            return is_not_among("before IS NOT NULL")
        was_edited = f"{value(f'(before::{changes.table.name})')} <> {value('(change.image)')}"
        return f"CASE WHEN before IS NULL THEN {is_not_among('after IS NULL')} ELSE {was_edited} END"

    def _lost_parents(self, changes: Changes) -> Iterator[Obstacle]:
        table = changes.table
        for link in references_from(self._connection, table):
            parent = self._table(link.parent)
            comes_back = "".join(
                f" AND NOT EXISTS (SELECT FROM {each.parsed('before IS NOT NULL')} earlier"
                f" WHERE {link.links('(earlier.image)', '(change.image)')})"
                for each in self._parts_of(parent)
            )
            wanted = f"ROW({listed('(change.image)', link.child_columns)})"
            query = f"""
                SELECT count(*) OVER (), {values_of(table, "(change.image)")},
                    hashtextextended({wanted}::text COLLATE "C", {parent.root})
                FROM {changes.parsed("before IS NOT NULL")} change
                WHERE {wanted} IS NOT NULL {comes_back} AND NOT EXISTS (
                    SELECT FROM {self._all_of(parent)} live WHERE {link.links("live", "(change.image)")})
                LIMIT {_MOST_ROWS}"""
            for rows, values, row_key in self._connection.execute(query).fetchall():
                words = f"{which_row(table, values, link.child_columns)} needs a row of {parent.name} that is gone"
                by_key = link.parent_columns == list(parent.key)
                touched_it = f"row_key = {row_key}" if by_key else f"relation = {parent.oid} AND before IS NOT NULL"
                yield Obstacle(words, rows, self._newer_step(touched_it))

    def _taken_values(self, changes: Changes) -> Iterator[Obstacle]:
        table = changes.table
        for index in table.indexes:
            if set(table.key) and set(table.key) <= set(index.expressions):
                continue  # A row with the same key is a changed row.
            indexed = ", ".join(f"{text} AS value_{place}" for place, text in enumerate(index.expressions))
            same = " AND ".join(f"held.value_{n} {equals} wanted.value_{n}" for n, equals in enumerate(index.operators))
            earlier = f"(SELECT (image).* FROM {changes.parsed('before IS NOT NULL')} change) earlier"
            query = f"""
                SELECT count(*) OVER (), held.shown, held.row_key
                FROM (SELECT {indexed} FROM {earlier} WHERE {index.predicate}) wanted JOIN (
                    SELECT {indexed}, {values_of(table, "live")} AS shown, {self._row_key(table)} AS row_key,
                        {self._is_ours(table, "after")} OR {self._is_ours(table, "before")} AS is_ours
                    FROM ONLY {table.name} live WHERE {index.predicate}) held ON {same}
                WHERE CASE WHEN {same} THEN NOT held.is_ours END LIMIT {_MOST_ROWS}"""
            for rows, values, row_key in self._connection.execute(query).fetchall():
                words = f"{which_row(table, values, index.columns)} now has a unique value that the undo needs back"
                yield Obstacle(words, rows, self._newer_step(f"row_key = {row_key}"))

    def _newer_step(self, condition: str) -> str | None:
        query = f"""
            SELECT step_id FROM rollback_ledger.changes JOIN rollback_ledger.steps ON number = step
            WHERE step > {self._step} AND undone IS NULL AND {condition} ORDER BY step LIMIT 1"""
        return next((step_id for (step_id,) in self._connection.execute(query)), None)

    def _is_ours(self, table: Table, side: str) -> str:
        """Whether `live` is a row as the step found it or left it. Partitions can have their columns in any order."""
        texts = [
            f"SELECT ROW({listed('(image)', table.names)})::text FROM {each.parsed(f'{side} IS NOT NULL', side)} ours"
            for each in self._parts_of(table)
        ]
        return f"(({LIVE_TEXT} IN ({' UNION ALL '.join(texts)})) IS TRUE)" if texts else "false"

    def _parts_of(self, table: Table) -> list[Changes]:
        return [changes for changes in self._changed if changes.table.root == table.root]

    def _row_key(self, table: Table) -> str:
        key = listed("live", list(table.key) or table.names)
        return f'hashtextextended(ROW({key})::text COLLATE "C", {table.root})'

    def _all_of(self, table: Table) -> str:
        """With its partitions, but without tables that inherit from it, to which no constraint extends."""
        return table.name if table.is_partitioned else f"ONLY {table.name}"

    def _table(self, oid: int) -> Table:
        table = describe(self._connection, oid)
        if table is None:
            raise Conflict("Nothing was undone. A table was dropped while its rows were being looked at.")
        return table
