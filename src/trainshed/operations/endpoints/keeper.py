"""Keeping the running endpoints in step with the store. They end with the server, and go on when it starts again.

Operations only write an endpoint's document. Beside SageMaker's own fields, that has:

    ProductionVariants  with all that each needs to run (see `variants`)
    HasServed           whether these have ever all been in service
    Update              the config's name and the variants that are to take their place, while those are starting
    UpdatedAt           when the latest update was asked for
    LogHosts            for each variant that it has ever had, what marks that variant's lines in its log

The keeper has one `Runner` for each variant that the documents name, and writes the runners' states back.
"""

import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from starlette.responses import Response

from trainshed.core.errors import explain
from trainshed.core.sagemaker import Kind
from trainshed.operations import documents
from trainshed.operations.endpoints import model_copies, routing, states
from trainshed.operations.endpoints.routing import Route
from trainshed.operations.endpoints.runner import Runner, log_of
from trainshed.operations.endpoints.states import RunnerKey
from trainshed.operations.endpoints.traffic import Traffic
from trainshed.operations.refusals import ApiError, Document
from trainshed.store.database import Store, open_store

_POLL_S = 1  # for changes that other processes make


class Keeper:
    """Runs a home's endpoints. There is one, in the server."""

    def __init__(self, home: Path) -> None:
        self._lock = threading.Lock()  # taken before the store's
        self._runners: dict[str, dict[RunnerKey, Runner]] = {}  # by the endpoints' names, in lower case
        self._ending: dict[str, list[Runner]] = {}  # those that may still be answering what they were asked
        self._routes: dict[str, list[Route]] = {}  # the variants that take the endpoints' requests
        self._traffic = Traffic()
        self._home = home
        self._complaints: set[str] = set()
        self._is_closed = False
        self._has_news = threading.Event()
        with open_store(home) as store:
            for name in _stored_names(store) | set(model_copies.endpoints()):
                with self._complaining(f"look after the endpoint {name}"):
                    _recover(name, store)
            self.catch_up(store)
        threading.Thread(target=self._watch, daemon=True).start()

    def catch_up(self, store: Store) -> None:
        """Store the runners' states, and start and end runners as the documents ask."""
        with self._lock:
            if self._is_closed:
                return
            names = set(self._runners)
            with self._complaining("list the endpoints"):
                names |= _stored_names(store)
            for name in names:
                with self._complaining(f"look after the endpoint {name}"):
                    self._catch_up_with(name, store)

    def close(self) -> None:
        """End all runners, and wait for them. The documents stay as they are."""
        with self._lock:
            self._is_closed = True
            runners = [runner for each in self._runners.values() for runner in each.values()]
            runners += [runner for each in self._ending.values() for runner in each]
        self._has_news.set()
        for runner in runners:
            runner.end()
        for runner in runners:
            runner.thread.join()
        with self._complaining("store the endpoints' metrics"), open_store(self._home) as store:
            self._traffic.save(store)

    async def invoke(self, name: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Answer InvokeEndpoint."""
        key = name.lower()
        route, server = routing.choose(name, self._routes.get(key, []), headers)
        began = time.perf_counter()
        reply = await server.invoke(name, headers, body)
        self._traffic.note(key, route.variant, reply.status, time.perf_counter() - began)
        return reply.as_response(route.variant["VariantName"])

    def _watch(self) -> None:
        with open_store(self._home) as store:
            while not self._is_closed:
                self._has_news.wait(_POLL_S)
                self._has_news.clear()
                self.catch_up(store)
                with self._complaining("store the endpoints' metrics"):
                    self._traffic.save(store)

    def _catch_up_with(self, name: str, store: Store) -> None:
        runners = self._runners.setdefault(name, {})
        document = self._store_states(name, store)
        variants = [] if states.is_given_up(document) else states.all_variants(document)
        for variant in variants:
            if RunnerKey.of(variant) not in runners and document["EndpointStatus"] != "Failed":
                runners[RunnerKey.of(variant)] = self._start(name, variant, document)
        self._set_routes(name, document if variants else {})
        self._end_others(name, variants, document)

    def _start(self, name: str, variant: Document, document: Document) -> Runner:
        has_served = bool(document.get("HasServed")) and variant in document["ProductionVariants"]
        log_host = document.get("LogHosts", {}).get(variant["VariantName"], "")
        return Runner(name, variant, log_host, self._has_news.set, has_served=has_served)

    def _set_routes(self, name: str, document: Document) -> None:
        """Have an endpoint's requests go to the current variants of this document."""
        runners = self._runners[name]
        current = [(variant, RunnerKey.of(variant)) for variant in document.get("ProductionVariants", [])]
        self._routes[name] = [Route(variant, runners[key]) for variant, key in current if key in runners]

    def _store_states(self, name: str, store: Store) -> Document:
        """Bring an endpoint's document up to date, and return it. Other writers are kept out only if it must change."""
        runners = self._runners[name]
        document = documents.load(store, Kind.ENDPOINT, name)
        if states.with_states(document, runners) == document:
            return document
        with store.transaction():
            document = states.with_states(documents.load(store, Kind.ENDPOINT, name), runners)
            if document:
                document["LastModifiedTime"] = time.time()
                store.resources.put(Kind.ENDPOINT, name, document)
                self._set_routes(name, document)  # before a client can read that an update is done
        return document

    def _end_others(self, name: str, wanted: list[Document], document: Document) -> None:
        """End the runners of variants that have been replaced, rolled back or deleted, and remove their files.

        Unless the endpoint is deleted, the files stay until the last answer that may need them has been given.
        """
        runners = self._runners[name]
        ending = self._ending.setdefault(name, [])
        for key in runners.keys() - set(map(RunnerKey.of, wanted)):
            ending.append(runners.pop(key))
            ending[-1].end()
        have_ended = bool(ending) and not any(runner.thread.is_alive() for runner in ending)
        if have_ended or not document:
            del self._ending[name]
            model_copies.remove_others(name, _copy_ids(document))
        if not document:
            log_of(name).unlink(missing_ok=True)  # a runner that was starting may have made it again
            del self._runners[name], self._routes[name]

    @contextmanager
    def _complaining(self, doing: str) -> Iterator[None]:
        """Print any error to the server's log, once, and go on. The endpoints that run keep serving."""
        try:
            yield
        except Exception as error:
            text = f"Cannot {doing}: {error if isinstance(error, ApiError) else explain(error)}"
            if text not in self._complaints:
                self._complaints.add(text)
                with suppress(OSError):
                    print(text, file=sys.stderr, flush=True)


def _stored_names(store: Store) -> set[str]:
    return {endpoint.name for endpoint in store.resources.of_kind(Kind.ENDPOINT)}


def _recover(name: str, store: Store) -> None:
    """Clear away the copies that the server before left unfinished, and mark an endpoint that must start again."""
    wanted = _copy_ids(documents.load(store, Kind.ENDPOINT, name))
    model_copies.remove_others(name, wanted, with_partial=True)  # may be slow, so jobs can write meanwhile
    with store.transaction():
        document = documents.load(store, Kind.ENDPOINT, name)
        if not document or states.is_given_up(document):
            return
        if document["EndpointStatus"] == "Failed":  # it has served before, so it gets another chance
            document["FailureReason"] = None
        document["EndpointStatus"] = "Updating" if document.get("Update") else "Creating"
        store.resources.put(Kind.ENDPOINT, name, document)


def _copy_ids(document: Document) -> set[str]:
    """The copies of models that an endpoint needs. None for one that is deleted."""
    return {copy_id for variant in states.all_variants(document) for copy_id in variant["CopyIds"]}
