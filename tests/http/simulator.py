"""A simulated JSON API, with the habits that real ones have. It runs in this process, on the test's clock."""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, cycle

import httpx

BASE_URL = "http://api.test/v1"


def merge(record, patch):
    if not isinstance(patch, dict):
        return patch
    record = dict(record) if isinstance(record, dict) else {}
    for key, value in patch.items():
        if value is None:
            record.pop(key, None)
        else:
            record[key] = merge(record.get(key), value)
    return record


@dataclass
class Api:
    """A path with an even number of segments is a record, and any other a collection. Deleting cascades."""

    clock: object
    lag: float = 0
    """Reads are this far behind."""
    flips: bool = False
    """Only every other read lags."""
    etags: str | None = "strong"
    """Or "weak" (honoured), "useless" (weak, and so never matched) or "weakened" (by a proxy)."""
    demands_condition: bool = False
    merges: bool = True
    """Otherwise a PATCH sets top-level fields as they are sent, nulls included."""
    answers_with_record: bool = True
    created_status: int = 201
    envelope: str | None = None
    soft_deletes: bool = False
    takes_posted_ids: bool = False
    tidy: object = None
    """What the server does to each record as it stores it."""
    hidden: tuple = ()
    intercept: object = None
    """Gets each request first, and may answer it."""
    requests: list = field(default_factory=list)

    def __post_init__(self):
        self._history = {}
        self._versions = count(1)
        self._ids = count(100)
        self._lags = cycle((1, 0))

    @property
    def records(self):
        """The truth."""
        latest = {path: writes[-1][1] for path, writes in self._history.items()}
        return deepcopy({path: record for path, record in latest.items() if record is not None})

    @property
    def writes(self):
        return [(request.method, request.url.path) for request in self.requests if request.method != "GET"]

    def seed(self, path, **record):
        self._history[path] = [(float("-inf"), record, next(self._versions))]

    def clear(self):
        self._history.clear()

    def edit(self, path, **fields):
        """As someone else."""
        self._store(path, self.records.get(path, {}) | fields)

    def client(self, kind=httpx.Client, **options):
        return kind(transport=httpx.MockTransport(self), **{"base_url": BASE_URL, **options})

    def __call__(self, request):
        self.requests.append(request)
        return (self.intercept and self.intercept(request)) or self.serve(request)

    def serve(self, request):
        path = request.url.raw_path.decode().partition("?")[0].removeprefix("/v1")
        is_collection = path.count("/") % 2 == 1
        if request.method == "GET":
            return self._list(path) if is_collection else self._get(path)
        body = json.loads(request.content or "{}")
        body = body.get(self.envelope, {}) if self.envelope else body
        if request.method == "POST":
            new = body["id"] if self.takes_posted_ids and "id" in body else next(self._ids)
            self._store(f"{path}/{new}", body | {"id": new})
            return self._written(f"{path}/{new}", self.created_status, Location=f"{BASE_URL}{path}/{new}")
        return self._write(request, path, body)

    def _write(self, request, path, body):
        _, record, version = self._history.get(path, [(0, None, 0)])[-1]
        if record is None and request.method != "PUT":
            return httpx.Response(404)
        if refusal := self._check_conditions(request.headers, record, version):
            return httpx.Response(refusal)
        if request.method == "DELETE":
            for other in [other for other in self.records if f"{other}/".startswith(f"{path}/")]:
                self._store(other, self.records[other] | {"deleted": True} if self.soft_deletes else None)
            return httpx.Response(204)
        if request.method == "PATCH":
            body = merge(record, body) if self.merges else record | body
        self._store(path, body)
        return self._written(path, self.created_status if record is None else 200 if self.answers_with_record else 204)

    def _check_conditions(self, headers, record, version):
        if self.etags is None:
            return None
        if "If-None-Match" in headers:
            return None if record is None else 412
        if "If-Match" not in headers:
            return 428 if self.demands_condition else None
        matches = {"useless": None, "weak": f'W/"{version}"'}.get(self.etags, f'"{version}"')
        return None if record is not None and headers["If-Match"] == matches else 412

    def _store(self, path, record):
        if record is not None and self.tidy:
            record = self.tidy(deepcopy(record))
        self._history.setdefault(path, []).append((self.clock.now(), record, next(self._versions)))

    def _seen(self, path, lag):
        shown = [write for write in self._history.get(path, []) if write[0] <= self.clock.now() - lag]
        return shown[-1][1:] if shown else (None, 0)

    def _get(self, path):
        record, version = self._seen(path, self.lag * (next(self._lags) if self.flips else 1))
        return httpx.Response(404) if record is None else self._answer(200, record, version)

    def _list(self, path):
        found = (self._seen(other, self.lag)[0] for other in self._history if other.rpartition("/")[0] == path)
        return httpx.Response(200, json={"items": [record for record in found if record is not None], "next": None})

    def _written(self, path, status, **headers):
        _, record, version = self._history[path][-1]
        return self._answer(status, record if self.answers_with_record else None, version, **headers)

    def _answer(self, status, record, version, **headers):
        if self.etags is not None:
            headers["ETag"] = f'"{version}"' if self.etags == "strong" else f'W/"{version}"'
        if record is None:
            return httpx.Response(status, headers=headers)
        shown = {key: value for key, value in record.items() if key not in self.hidden}
        return httpx.Response(status, json={self.envelope: shown} if self.envelope else shown, headers=headers)
