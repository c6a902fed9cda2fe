"""Random statements on a schema with cascades, judged by a dump before and after."""

import random
from contextlib import suppress

import psycopg
import pytest

SCHEMA = """
create table teams (
    id int primary key, code int not null unique, parent int references teams on delete cascade on update cascade,
    touched timestamptz
);
create table people (
    id int primary key, team int references teams on delete set null on update cascade, score float8,
    code int references teams (code) on delete cascade on update cascade,
    doubled float8 generated always as (score * 2) stored
);
create table tasks (
    id int, person int references people on delete cascade on update cascade, score float8, primary key (id, person)
) partition by range (id);
create table early partition of tasks for values from (minvalue) to (4);
create table late partition of tasks default;
create table tags (id int references people on delete cascade on update cascade, score float8);
create table history (id int generated always as identity primary key, what text);
create function touch() returns trigger language plpgsql as 'begin new.touched = clock_timestamp(); return new; end';
create trigger touch before update on teams for each row execute function touch();
create function note() returns trigger language plpgsql as
    'begin insert into history (what) values (tg_op); return null; end';
create trigger note after update or delete on people for each row execute function note();
insert into teams select n, n, nullif(n / 2, 0) from generate_series(1, 5) n;
insert into people select n, n % 5 + 1, n / 3.0, nullif(n % 4, 0) from generate_series(1, 6) n;
insert into tasks select n % 7, n % 6 + 1, n from generate_series(1, 12) n;
insert into tags select n % 4 + 1, 1 from generate_series(1, 8) n;
"""
STATEMENTS = [
    "insert into teams values ({a}, {b}, nullif({c}, 1)) on conflict (id) do update set code = excluded.code",
    "insert into people select {a}, id, random(), code from teams where id = {b}",
    "insert into tasks select {a}, id, {b} from people where id <= {c} on conflict do nothing",
    "insert into tags select id, 1 from people where id >= {a}",
    "update teams set id = {a} where id = {b}",
    "update teams set code = {a} where code = {b}",
    "update teams set parent = {a} where id = {b}",
    "update people set id = {a} where id = {b}",
    "update people set score = score / 3, team = {a} where id > {b}",
    "update tasks set id = {a} where id = {b}",
    "update tags set score = {a} % 2 where id = {b}",
    "delete from teams where id = {a}",
    "delete from people where id = {a}",
    "delete from tasks where id > {a} and person < {b}",
    "delete from tags where ctid in (select ctid from tags where id = {a} limit 1)",
    """merge into people using (values ({a}), ({a} + 1)) given (id) on people.id = given.id
        when matched and people.id > {b} then delete when matched then update set score = {c}
        when not matched then insert (id) values (given.id)""",
    """with gone as (delete from people where id = {a} returning score)
        insert into people select {b}, null, score from gone""",
    """do $$ begin update teams set code = -1 where code = {a}; update teams set code = {a} where code = {b};
        update teams set code = {b} where code = -1; end $$""",
]
SEEDS = range(6)
RUNS = 5


def act(sql, chance):
    def attempt():
        numbers = {name: chance.randint(1, 7) for name in "abc"}
        with suppress(psycopg.IntegrityError, psycopg.errors.TriggeredDataChangeViolation):
            sql.execute(chance.choice(STATEMENTS).format(**numbers))

    if chance.random() < 0.5:
        attempt()
        return
    with sql.transaction():
        for _ in range(chance.randint(2, 8)):
            attempt()


@pytest.mark.parametrize("seed", SEEDS)
def test_every_run_is_rolled_back_to_the_dump_before_it(db, seed):
    db.create(SCHEMA)
    chance, statuses = random.Random(seed), set()
    for _ in range(RUNS):
        before = db.dump()
        with db.ledger.run() as run:
            for _ in range(4):
                act(db.sql, chance)
        statuses |= set(db.roll_back(run.id))
        assert statuses <= {"reversed", "unchanged", "not_applied"}, str(db.ledger.report(run.id))
        assert db.dump() == before
    assert "reversed" in statuses
