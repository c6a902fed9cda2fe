"""Each role does its work with the ACLs that the docs list for it, and no others."""

import re
from contextlib import closing

import httpx
import pytest
from kafka import OffsetSpec, TopicPartition
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from rollback_ledger import Ledger, Subscription
from rollback_producers.errors import LedgerUnavailable
from tests.kafka import fleet_app
from tests.support.helpdesk import failing, outcome
from tests.support.kafka import KafkaLedger, running_broker, start_command, until_said
from tests.support.tools import ROOT, cli
from tests.support.waiting import PATIENCE, until

ROLES = ("agent", "worker", "poller", "processor", "server", "subscription", "topics-create", "doctor")
PASSWORD = "correct-horse-battery"
COLUMNS = (
    (ResourceType.TOPIC, ACLOperation.READ),
    (ResourceType.TOPIC, ACLOperation.WRITE),
    (ResourceType.GROUP, ACLOperation.READ),
)
OTHER_OPERATIONS = {
    "Create": ACLOperation.CREATE,
    "Describe": ACLOperation.DESCRIBE,
    "DescribeConfigs": ACLOperation.DESCRIBE_CONFIGS,
}


def documented_acls(prefix):
    page = (ROOT / "docs" / "kafka.md").read_text()
    rows = page.partition("| Role |")[2].partition("\n\n")[0].splitlines()[2:]
    table = {}
    for row in rows:
        role, *cells, other = (cell.strip() for cell in row.strip("|").split("|"))
        grants = [
            (*column, name) for column, cell in zip(COLUMNS, cells, strict=True) for name in re.findall("`(.+?)`", cell)
        ]
        for operation, kind, name in re.findall(r"(\w+) on (topic|group)s? `(.+?)`", other):
            grants.append((ResourceType[kind.upper()], OTHER_OPERATIONS[operation], name))
        table[role.strip("`").lower().replace(" ", "-")] = grants
    assert tuple(table) == ROLES
    for role, grants in table.items():
        for kind, operation, name in grants:
            match = ACLResourcePatternType.PREFIXED if name.endswith("*") else ACLResourcePatternType.LITERAL
            pattern = ResourcePattern(kind, f"{prefix}.{name.removesuffix('*')}", match)
            yield ACL(f"User:{role}", "*", operation, ACLPermissionType.ALLOW, pattern)


def login(role):
    settings = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_USERNAME": role, "SASL_PASSWORD": PASSWORD}
    return {f"ROLLBACK_LEDGER_KAFKA_{name}": value for name, value in settings.items()}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Its PLAINTEXT listener is the administrator's."""
    users = " ".join(f'user_{role}="{PASSWORD}"' for role in ROLES)
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": f"{module} required {users};",
    }
    with running_broker(tmp_path_factory.mktemp("guarded"), ("SASL_PLAINTEXT",), properties) as broker:
        yield broker


@pytest.fixture
def admin(guarded, isolated):
    with closing(KafkaLedger(guarded.address).cluster.admin()) as admin:
        yield admin


@pytest.fixture
def become(monkeypatch):
    def log_in(role):
        for name, value in login(role).items():
            monkeypatch.setenv(name, value)

    return log_in


@pytest.fixture
def ledger_with_acls(guarded, admin, become):
    kafka = KafkaLedger(f"127.0.0.1:{guarded.ports['SASL_PLAINTEXT']}")
    assert admin.create_acls(list(documented_acls(kafka.topics.prefix)))["failed"] == []
    become("topics-create")
    cli("topics", "create", "--url", kafka.url, "--partitions", 2)
    return kafka


@pytest.mark.timeout(400)
def test_each_role_works_with_its_own_acls(ledger_with_acls, guarded, admin, become, spawn, tmp_path, caplog):
    kafka, catalog = ledger_with_acls, f"{fleet_app.__name__}:actions"
    commands = {
        "processor": ["processor"],
        "worker": ["worker", catalog],
        "poller": ["poller", catalog],
        "server": ["serve", "--port", 0],
    }
    logs = {role: tmp_path / f"{role}.log" for role in commands}

    def start(role, *options):
        process = start_command(spawn, logs[role], *commands[role], *options, "--url", kafka.url, **login(role))
        until_said(process, logs[role], "Ctrl-C")
        return process

    def roll_back(name, groups, **options):
        """A member that is denied its group still does the work, so look at the groups too."""
        with Ledger(fleet_app.actions, kafka.url, **options) as ledger:
            with failing(ledger, name):
                fleet_app.provision(name)
            assert outcome(ledger, name) == ["reversed", "reversed", "needs_human/irreversible"]
            until(lambda: groups_that_have_committed() == groups)

    def groups_that_have_committed():
        names = [group["group_id"] for group in admin.list_groups() if group["group_state"] == "Stable"]
        ours = [name for name in names if name.startswith(kafka.topics.prefix)]
        found = [name for name in ours if admin.list_group_offsets(name)[name]]
        return sorted(name.removeprefix(f"{kafka.topics.prefix}.").partition("/")[0] for name in found)

    def stop(*processes):
        for process in processes:
            process.terminate()
        assert {process.wait(PATIENCE) for process in processes} == {0}

    become("agent")
    everyone = ["probe", "processor", "undo", "undo"]
    start("processor")
    worker, poller = start("worker", "--no-probes"), start("poller")
    roll_back("by-both", ["probe", *everyone], worker=False)  # A poller joins its site's group too, from the start.
    stop(worker, poller)
    assert "denied" not in logs["worker"].read_text()
    worker = start("worker")
    roll_back("by-the-worker", everyone, worker=False)
    stop(worker)
    roll_back("by-the-agent", everyone)

    start("server")
    address = re.search(r"http://\S+", logs["server"].read_text())[0].rstrip("/")
    claimed = httpx.post(f"{address}/api/v1/cases/by-both:3/claim", trust_env=False, timeout=PATIENCE)
    assert claimed.status_code == 200, claimed.text
    with Ledger(fleet_app.actions, address) as thin, Subscription("thin", address) as changes:
        with failing(thin, "through-the-server"):
            fleet_app.provision("through-the-server")
        assert outcome(thin, "through-the-server") == ["reversed", "reversed", "needs_human/irreversible"]
        changes.receive(PATIENCE).ack()

    for role in ("subscription", "server"):
        become(role)
        with Subscription(role, kafka.url) as changes:
            changes.receive(PATIENCE).ack()
        group = f"{kafka.topics.prefix}.subscription.{role}"
        assert admin.list_group_offsets(group)[group]

    become("doctor")
    assert "1 running" in cli("doctor", "--url", kafka.url).stdout

    as_administrator = KafkaLedger(guarded.address)
    as_administrator.publish(kafka.topics.events, None, b"junk")
    letters = {TopicPartition(kafka.topics.dead_letter, 0): OffsetSpec.LATEST}
    until(lambda: [at.offset for at in admin.list_partition_offsets(letters).values()] == [1])
    assert "denied" not in caplog.text + "".join(log.read_text() for log in logs.values())


def test_a_role_that_lacks_an_acl_is_told_where_to_find_them(ledger_with_acls, become):
    become("subscription")
    with (
        pytest.raises(LedgerUnavailable, match=r"denied access .*events.* docs/kafka\.md"),
        Ledger(fleet_app.actions, ledger_with_acls.url),
    ):
        pass
    become("agent")
    assert "denied access" in cli("processor", "--url", ledger_with_acls.url, expect=1).stderr
