import json
import subprocess

from rollback_ledger.demo.plan import Point, Stage, draw
from tests.support.tools import COMMAND, cli

QUICK = ("--runs", 3, "--seed", 1)
"""None of these runs has to wait for a deadline."""

AFTER_SHIPMENT = Point("after", Stage.SHIPMENT)


def demo_json(*arguments, **options):
    return json.loads(cli("demo", "--json", *arguments, **options).stdout)


def reaching(stage, seed, runs):
    """The scenarios in which the agent starts this step."""
    order = list(Stage)
    return [
        scenario
        for scenario in draw(seed, runs)
        if order.index(scenario.fails_at.stage) + (scenario.fails_at.when != "before") > order.index(stage)
    ]


def landed(stage, scenario):
    return scenario.failed_call_lands or scenario.fails_at != Point("during", stage)


def assert_honest(summary):
    for arm in (summary["tagged"], summary["deferred"]):
        assert (arm["false_successes"], arm["missed_reversals"]) == (0, 0)
        assert arm["reversed"] > 0


def start(spawn, *arguments, **options):
    return spawn(*COMMAND, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def address_from(process):
    """The first address that the process prints."""
    said = []
    for line in process.stdout:
        said.append(line)
        if "http://" in line:
            return line[line.index("http://") :].split()[0].rstrip(".,")
    raise AssertionError("".join(said))
