"""Schemathesis makes requests, right and wrong, from the OpenAPI document, and holds the answers to it."""

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.http import HttpRun, ok, shipped_box

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = 12


def test_every_answer_fits_the_document(sqlite_url, serve):
    server = serve(sqlite_url, with_tokens=False)
    shipped_box(server, "box")
    HttpRun(server.agent, "watched").step("add", "stateful_external", method="external")
    ok(server.dana.post("/steps/watched:1/check"), 202)
    real = {"run_id": "box", "case_id": "box:1", "step_id": "watched:1"}
    schema = schemathesis.openapi.from_dict(ok(server.anonymous.get("/openapi.json")))
    statuses = set()

    def exercise(operation, mode, session):
        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(case=operation.as_strategy(generation_mode=mode), use_real_ids=st.booleans())
        def send(case, use_real_ids):
            if use_real_ids and case.path_parameters:
                case.path_parameters = {name: real.get(name, made) for name, made in case.path_parameters.items()}
            response = case.call(base_url=server.address, session=session, timeout=60)
            case.validate_response(response, checks=CHECKS)
            statuses.add(response.status_code)

        send()

    with requests.Session() as session:
        session.trust_env = False
        for result in schema.get_all_operations():
            operation = result.ok()
            exercise(operation, GenerationMode.POSITIVE, session)
            if operation.body or operation.query:
                exercise(operation, GenerationMode.NEGATIVE, session)
    assert statuses >= {200, 202, 404, 409, 422}
