"""Serving a study to its readers: Flask under waitress."""

from __future__ import annotations

import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pydantic import ValidationError

from tellwhy.core import InputError, Option, PathLike, notice, printable, require, warn
from tellwhy.modalities import KINDS
from tellwhy.study import store
from tellwhy.study.reading import Answer, Reading, Refusal

if TYPE_CHECKING:
    from flask import Flask, Response

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src blob: data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_CASE = "/read/<secret>/cases/<int(max=1000000000):page>"
_CONNECTIONS = 500  # A browser holds about six open.


def serve(study: PathLike, *, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Print each reader's secret link, and serve the study. It returns only when it is interrupted.

    Args:
        study: A study file.
        host: The address to bind to. The default admits only this machine.
        port: 0 takes any free port, and the same one after a restart, so that readers' open tabs can still save.

    Example:
        >>> tellwhy.study.serve("iris.study", port=8000)  # doctest: +SKIP
    """
    waitress, app = require("waitress", "study"), application(study)
    with store.opened(study, write=True) as db:
        readers = db.execute("SELECT name, secret FROM readers ORDER BY reader").fetchall()
        db.execute(f"PRAGMA user_version = {store.FORMAT}")  # A write now, so that a reader's is not the first to fail.
        last = store.last_port(db)
    with _listen_again(host, last) if port == 0 and last else _listen(host, port) as listener:
        bound, port = listener.getsockname()[:2]
        with store.opened(study, write=True) as db:
            store.remember_port(db, port)
        address = ipaddress.ip_address(bound)
        if not address.is_loopback:
            warn("Other machines can reach the study, over plain HTTP. Use a trusted network or an HTTPS proxy.")
        name = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # Readers who wait their turn are no fault.
        server = waitress.create_server(
            app, sockets=[listener], threads=8, connection_limit=_CONNECTIONS, max_request_body_size=1 << 16
        )
        for reader, secret in readers:
            print(f"{printable(reader)}: http://{name}:{port}/read/{secret}/", flush=True)
        notice("Give each reader their own link. Ctrl-C stops the server; links and answers outlive it.")
        server.run()


def _listen_again(host: str, port: int) -> socket.socket:
    try:
        return _listen(host, port)
    except InputError:
        listener = _listen(host, 0)
    warn(
        f"Port {port}, where this study was last served, is taken, so the links have changed. Answers that are unsaved "
        f"in a reader's open tab can be saved only with {Option('port', port)}."
    )
    return listener


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give a {Option('port')} from 1 to 65535, or 0 for any free one.")
    if not host:
        raise InputError(f"The host is blank. Give {Option('host')} an address of this machine, such as 127.0.0.1.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None) or 0
        raise InputError(
            f"Cannot listen on {host}, port {port}: {os.strerror(code) if code > 0 else 'no such address'}. Choose "
            f"another {Option('port')} (0 picks a free one) or {Option('host')}."
        ) from None


def application(study: PathLike) -> Flask:
    """The readers' pages. There is no address for results, or for anything but one reader's own cases."""
    flask = require("flask", "study")
    app = flask.Flask(__name__)
    turn = threading.Lock()  # SQLite's own waiting polls, and can starve a writer.

    @contextmanager
    def reading(secret: str, *, write: bool = False) -> Iterator[Reading]:
        with turn, store.opened(study, write=write) as db:
            yield Reading(db, secret)

    @app.get("/read/<secret>/")
    def home(secret: str) -> Response:
        with reading(secret):
            return app.send_static_file("reader.html")

    @app.get("/read/<secret>")
    def without_its_slash(secret: str) -> Any:
        """Flask's own redirect starts from the root, which loses a proxy's prefix."""
        return flask.redirect(f"./{quote(secret, safe='')}/", 308)

    @app.get("/static/draw.js")
    def drawing() -> Response:
        with turn, store.opened(study) as db:
            (kind,) = db.execute("SELECT kind FROM study").fetchone()
        if kind not in KINDS:
            raise InputError(f"{study} is a study of {kind!r}, which this tellwhy cannot show. Upgrade it.")
        return flask.Response(
            files("tellwhy.modalities").joinpath(kind, "reader.js").read_bytes(), mimetype="text/javascript"
        )

    @app.get("/read/<secret>/progress")
    def progress(secret: str) -> dict[str, Any]:
        with reading(secret) as mine:
            return mine.progress()

    @app.get(_CASE)
    def case(secret: str, page: int) -> dict[str, Any]:
        with reading(secret) as mine:
            return mine.case(page)

    @app.get(f"{_CASE}/image")
    def image(secret: str, page: int) -> Response:
        with reading(secret) as mine:
            return flask.Response(mine.image(page), mimetype="image/png")

    @app.put(_CASE)
    def save(secret: str, page: int) -> dict[str, Any]:
        try:
            answer = Answer.model_validate_json(flask.request.get_data())
        except ValidationError:
            raise Refusal(400, "That is not an answer.") from None
        with reading(secret, write=True) as mine:
            return mine.save(page, answer)  # The block commits before the reply leaves.

    @app.errorhandler(Refusal)
    def refused(refusal: Refusal) -> tuple[Any, ...]:
        if flask.request.endpoint in (None, "home"):  # A person is looking, not the page's script.
            return refusal.body["error"], refusal.status, {"Content-Type": "text/plain; charset=utf-8"}
        return refusal.body, refusal.status

    @app.errorhandler(404)
    def lost(_: Exception) -> tuple[Any, ...]:
        return refused(Refusal(404, "This is a reader study. Open the whole link that the organiser gave you."))

    @app.errorhandler(InputError)
    def broken(error: InputError) -> tuple[Any, ...]:
        warn(str(error))  # It names the file, so only the organiser sees it.
        return refused(Refusal(503, "The server cannot use the study's file. Tell the organiser."))

    @app.after_request
    def guard(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app
