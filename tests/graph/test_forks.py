"""A connector that was made before a fork, as under gunicorn's --preload or Celery."""

import httpx

from tests.graph.test_sign_in import ToTheSimulator, app
from tests.support.forks import Stall, succeeds_in_a_child


def test_a_child_does_not_use_its_parents_connection(graph, tenant, monkeypatch):
    user, ports, send = tenant.add("user"), [], httpx.HTTPTransport.handle_request

    def noting_the_port(transport, request):
        response = send(transport, request)
        if request.method == "GET":
            ports.append(response.extensions["network_stream"].get_extra_info("client_addr"))
        return response

    def read_on_another_port():
        assert graph.user_id(user) == user
        assert ports[-1] != ports[0]

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", noting_the_port)
    graph.user_id(user)
    assert succeeds_in_a_child(read_on_another_port)


def test_a_child_signs_in_while_its_parent_does(connect, address, tenant, monkeypatch):
    user, stall, http = tenant.add("user"), Stall(), ToTheSimulator(address)
    post = http.post
    monkeypatch.setattr(http, "post", lambda *arguments, **options: stall() or post(*arguments, **options))
    _, graph = connect(app(http))
    assert stall.spares_a_child(lambda: graph.user_id(user))
