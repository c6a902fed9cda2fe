"""What the catalog says of a table. All names here are quoted as SQL needs them."""

from typing import Any, NamedTuple

from rollback_ledger.connectors.postgres.connections import Connection
from rollback_ledger.connectors.postgres.installation import FULL_NAME, IS_CAPTURED

_OPERATOR = "format('OPERATOR(%%s.%%s)', oprnamespace::regnamespace, oprname)"
_TABLE = f"""
SELECT {FULL_NAME}, {IS_CAPTURED}, relkind = 'p', coalesce(pg_partition_root(oid)::oid, oid)::bigint,
    (SELECT json_agg(json_build_array(
        quote_ident(attname), concat_ws(' ', attnum, atttypid, atttypmod), attgenerated <> '', attidentity = 'a',
        atttypid < 10000 AND format_type(atttypid, NULL) ~ '^reg') ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class class WHERE oid = %s::oid
"""
_UNIQUE_INDEXES = f"""
SELECT indimmediate, coalesce(pg_get_expr(indpred, indrelid), 'true'),
    indpred IS NULL AND bool_and(coalesce(attnotnull AND opcdefault AND attcollation = indcollation[place], false)),
    array_agg(pg_get_indexdef(indexrelid, place + 1, false) ORDER BY place),
    array_agg({_OPERATOR} ORDER BY place),
    ARRAY(SELECT quote_ident(used.attname) FROM pg_attribute used WHERE used.attrelid = indrelid AND (
        used.attnum = ANY(indkey) OR used.attnum IN (
            SELECT refobjsubid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid)))
FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
    JOIN pg_opclass ON pg_opclass.oid = indclass[place]
    JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
        AND (amoplefttype, amoprighttype) = (opcintype, opcintype)
    JOIN pg_operator ON pg_operator.oid = amopopr
WHERE indrelid = %s::oid AND indisunique AND indisvalid
GROUP BY indexrelid ORDER BY indisprimary DESC, indexrelid
"""
_FOREIGN_KEYS = f"""
SELECT conrelid::bigint, confrelid::bigint, (confupdtype, confdeltype) <> ('a', 'a'),
    array_agg(quote_ident(child.attname) ORDER BY place), array_agg(quote_ident(parent.attname) ORDER BY place),
    array_agg({_OPERATOR} ORDER BY place)
FROM pg_constraint link CROSS JOIN generate_subscripts(conkey, 1) AS place
    JOIN pg_attribute child ON (child.attrelid, child.attnum) = (conrelid, conkey[place])
    JOIN pg_attribute parent ON (parent.attrelid, parent.attnum) = (confrelid, confkey[place])
    JOIN pg_operator ON pg_operator.oid = conpfeqop[place]
WHERE contype = 'f' AND link.{{side}} = %s::oid AND NOT EXISTS (
    SELECT FROM pg_constraint whole WHERE whole.oid = link.conparentid AND whole.{{side}} = link.{{side}})
GROUP BY link.oid ORDER BY link.oid
"""


class Column(NamedTuple):
    name: str
    layout: str
    is_generated: bool
    is_always_identity: bool
    names_an_object: bool
    """As `regclass` does, whose text depends on the search path."""


class UniqueIndex(NamedTuple):
    is_immediate: bool
    predicate: str
    can_be_key: bool
    expressions: list[str]
    operators: list[str]
    columns: list[str]


class ForeignKey(NamedTuple):
    child: int
    parent: int
    has_action: bool
    child_columns: list[str]
    parent_columns: list[str]
    operators: list[str]

    def links(self, parent: str, child: str) -> str:
        parts = zip(self.parent_columns, self.operators, self.child_columns, strict=True)
        return " AND ".join(f"{parent}.{theirs} {equals} {child}.{ours}" for theirs, equals, ours in parts)


class Table(NamedTuple):
    oid: int
    name: str
    is_captured: bool
    is_partitioned: bool
    root: int
    """The table that it is a partition of, or else itself."""
    columns: list[Column]
    indexes: list[UniqueIndex]
    key: dict[str, str]
    """The columns by which a row is known, each with its equality operator. There may be none."""

    @property
    def shape(self) -> dict[str, Any]:
        """What must stay the same for a row's text to mean the same."""
        columns = [list(column) for column in self.columns]
        return {"name": self.name, "root": self.root, "columns": columns, "key": list(self.key)}

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def insertable(self) -> list[str]:
        return [column.name for column in self.columns if not column.is_generated]

    @property
    def updatable(self) -> list[str]:
        return [column.name for column in self.columns if not (column.is_generated or column.is_always_identity)]

    def same_key(self, one: str, other: str) -> str:
        return " AND ".join(f"{one}.{name} {equals} {other}.{name}" for name, equals in self.key.items())


def describe(connection: Connection, oid: int) -> Table | None:
    row = connection.execute(_TABLE, [oid]).fetchone()
    if row is None:
        return None
    name, is_captured, is_partitioned, root, listed = row
    columns = [Column(*column) for column in listed or ()]
    indexes = [UniqueIndex(*index) for index in connection.execute(_UNIQUE_INDEXES, [oid])]
    key = next((dict(zip(one.expressions, one.operators, strict=True)) for one in indexes if one.can_be_key), {})
    if key:
        # No update can put such a value back, so a row with another one is another row.
        key |= {column.name: "OPERATOR(pg_catalog.=)" for column in columns if column.is_always_identity}
    return Table(oid, name, is_captured, is_partitioned, root, columns, indexes, key)


def references_to(connection: Connection, table: Table) -> list[ForeignKey]:
    return [ForeignKey(*row) for row in connection.execute(_FOREIGN_KEYS.format(side="confrelid"), [table.oid])]


def references_from(connection: Connection, table: Table) -> list[ForeignKey]:
    return [ForeignKey(*row) for row in connection.execute(_FOREIGN_KEYS.format(side="conrelid"), [table.oid])]


def listed(row: str, columns: list[str]) -> str:
    return ", ".join(f"{row}.{name}" for name in columns)
