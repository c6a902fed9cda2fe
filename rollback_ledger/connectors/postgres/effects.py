"""Finds what a statement or a trigger can do that no row shows, such as `setval`, `NOTIFY` or a call to elsewhere.

The server does not report these, so the source of the functions and views on the way is read.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from rollback_ledger.connectors.postgres.connections import Connection
from rollback_ledger.connectors.postgres.statements import read_source

HARMLESS = (
    *("nextval", "currval", "lastval", "set_config", "clock_timestamp", "timeofday", "current_query", "pg_sleep*"),
    *("random", "random_normal", "setseed", "array_shuffle", "array_sample", "normal_rand", "ts_stat", "ts_rewrite"),
    *("gen_random_*", "gen_salt", "uuid_generate_*", "uuidv[47]", "pgp_*", "lo_get", "system", "bernoulli"),
    *("pg_advisory_xact_lock*", "pg_try_advisory_xact_lock*", "pg_*_size", "pg_is_in_recovery", "pg_current_wal_*"),
    *("pg_lock_status", "pg_blocking_pids", "pg_stat_get_*", "pg_stat_statements", "pg_sequence_last_value"),
    *("pg_partition_*", "pg_xact_status", "pg_xact_commit_timestamp", "pg_prepared_xact", "pg_jit_available"),
    *("moddatetime", "insert_username", "autoinc", "tsvector_update_trigger*", "suppress_redundant_updates_trigger"),
)
"""Volatile functions of PostgreSQL and its extensions that leave nothing behind but rows and used sequence numbers."""

_DEFINITIONS = """
SELECT proname, CASE
    WHEN lanname IN ('sql', 'plpgsql') THEN coalesce(nullif(prosrc, ''), pg_get_functiondef(pg_proc.oid))
    WHEN provolatile <> 'v' THEN '' END
FROM pg_proc JOIN pg_language ON pg_language.oid = prolang WHERE proname = ANY(%s::name[])
UNION ALL
SELECT relname, pg_get_viewdef(oid) FROM pg_class WHERE relname = ANY(%s::name[]) AND relkind = 'v' AND oid >= 16384
"""
_SET_OFF_BY_WRITES = """
WITH kinds AS (
    SELECT bit_or(CASE WHEN before IS NULL THEN 4 WHEN after IS NULL THEN 8 ELSE 16 END) AS bits
    FROM rollback_ledger.writes WHERE writer = pg_current_xact_id())
SELECT format('the trigger %%I on %%s', tgname, tgrelid::regclass), format('%%s()', tgfoid::regproc) FROM pg_trigger
WHERE tgrelid = ANY(%(written)s::oid[]) AND NOT tgisinternal AND tgenabled IN ('O', 'A')
    AND tgfoid <> 'rollback_ledger.capture'::regproc AND tgtype & coalesce((SELECT bits FROM kinds), 28) <> 0
UNION ALL
SELECT format('the rule %%I on %%s', rulename, ev_class::regclass), pg_get_ruledef(oid) FROM pg_rewrite
WHERE ev_class = ANY(%(written)s::oid[]) AND ev_type <> '1' AND ev_enabled IN ('O', 'A')
UNION ALL
SELECT format('a default of %%s', adrelid::regclass), pg_get_expr(adbin, adrelid) FROM pg_attrdef
WHERE adrelid = ANY(%(written)s::oid[])
"""


class Effects:
    def __init__(self, harmless: Sequence[str]) -> None:
        self._harmless = (*HARMLESS, *harmless)

    def of(self, connection: Connection, code: str, texts: Sequence[str] = ()) -> str | None:
        """The first that the code can reach, as in "setval(), through renumber". `texts` are its parameters."""
        waiting, unread, runs_text = [(code, "")], [(text, "") for text in texts], False
        seen: set[str] = set()
        while waiting or (runs_text and unread):
            code, way = (waiting or unread).pop()
            source = read_source(code)
            if source.outward_commands:
                return f"{min(source.outward_commands)}{way}"
            runs_text = runs_text or source.runs_text
            unread += [(text, way) for text in source.texts]
            calls = [name for name in source.calls if not any(fnmatchcase(name, glob) for glob in self._harmless)]
            for name, definition in connection.execute(_DEFINITIONS, [calls, list(source.names)]).fetchall():
                if definition is None:
                    return f"{name}(){way}"
                if definition and definition not in seen:
                    seen.add(definition)
                    waiting.append((definition, way or f", through {name}"))
        return None

    def of_writes(self, connection: Connection, written: list[int]) -> list[str]:
        """Those of the triggers, rules and defaults that this transaction's writes may have set off."""
        sources = connection.execute(_SET_OFF_BY_WRITES, {"written": written}).fetchall()
        effects = {text: self.of(connection, text) for text in {text for _, text in sources}}
        return sorted({f"{what} uses {effects[text]}" for what, text in sources if effects[text]})
