"""Made-up material, a real server process, and scripted readers. Every answer in these tests is simulated."""

import json
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from contextlib import closing, contextmanager

import numpy as np
from PIL import Image
from werkzeug.serving import make_server

from tellwhy.study.material import Material
from tellwhy.study.server import application

METHODS = "method-kestrel", "method-osprey", "method-merlin"
PRIVATE = (*METHODS, "label-", "patient-", "random control", "heart.study")
UNITS = 16
SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"


class Table:
    def original(self, row):
        return {"outcome": "label-0", "who": f"patient-{row}"} | {f"c{unit}": row + unit / 2 for unit in range(UNITS)}

    def describe(self, rows, units):
        names = [f"c{unit}" if unit else SCRIPT for unit in units]
        values = [{1: SCRIPT, 2: np.nan}.get(unit, row + unit / 2) for row, unit in zip(rows, units, strict=True)]
        return {"unit": names, "value": values}


class Text:
    def words(self, row):
        return ["😀😀", SCRIPT, *(f"r{row}w{unit}" for unit in range(2, UNITS))]

    def original(self, row):
        return " ".join(self.words(row))

    def describe(self, rows, units):
        words = self.words(rows[0])
        ends = np.cumsum([len(word) + 1 for word in words]) - 1
        return {"unit": units, "span": np.array([[ends[unit] - len(words[unit]), ends[unit]] for unit in units])}


class Pictures:
    """Light noise, 64 by 32, in a grid of 4 by 4 patches."""

    def original(self, row):
        image = Image.fromarray(np.random.default_rng(row).integers(200, 256, (32, 64), dtype=np.uint8))
        image.info.update(comment=f"patient-{row}", icc_profile=b"patient-profile")
        return image

    def describe(self, rows, units):
        return {"unit": units, "box": np.array([[16 * (unit % 4), 8 * (unit // 4), 16, 8] for unit in units])}


def material(kind="table", count=60, methods=METHODS):
    """Method m keeps unit m, by which a test knows it, and three of the last eight."""
    rng = np.random.default_rng(0)
    masks = {name: np.zeros((count, UNITS), dtype=bool) for name in methods}
    for at, mask in enumerate(masks.values()):
        mask[:, at] = True
        mask[:, 8:] = rng.permuted(np.tile(np.arange(8) < 3, (count, 1)), axis=1)
    rows = np.arange(count) + 100
    return Material(
        kind=kind,
        inputs={"table": Table, "text": Text, "image": Pictures}[kind](),
        rows=rows,
        classes=[f"label-{row % 2}" for row in rows],
        groups=np.arange(count),
        units=np.full(count, UNITS),
        masks=masks,
        ids=[f"patient-{row}" for row in rows],
    )


def query(study, sql):
    with closing(sqlite3.connect(study)) as db, db:
        return db.execute(sql).fetchall()


def answer(ranks, revision=0, none_adequate=False):
    return {"ranks": ranks, "none_adequate": none_adequate, "revision": revision, "seconds": 1.5}


def readers(study):
    """A client that needs no socket, and each reader's address."""
    links = [f"/read/{secret}/" for (secret,) in query(study, "SELECT secret FROM readers ORDER BY reader")]
    return application(study).test_client(), links


def simulate(study, choose):
    """Answer table pages with ``choose(reader, row, methods)``, or skip on None, knowing only what a reader is sent."""
    client, links = readers(study)
    for reader, link in enumerate(links):
        for page in range(1, client.get(f"{link}progress").json["pages"] + 1):
            case = client.get(f"{link}cases/{page}").json
            body = choose(reader, int(case["cells"][4][1]) - 2, [marks[0] for marks in case["candidates"]])
            assert body is None or client.put(f"{link}cases/{page}", json=body).status_code == 200


@contextmanager
def running(study, port=0):
    """A server in its own process, and the links that it printed."""
    script = "import sys; from tellwhy.study import serve; serve(sys.argv[1], port=int(sys.argv[2]))"
    with subprocess.Popen(
        [sys.executable, "-c", script, study, str(port)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            lines = [server.stdout.readline() for _ in query(study, "SELECT 1 FROM readers")]
            yield server, [line.split()[-1] for line in lines]
        finally:
            server.kill()


@contextmanager
def behind_a_prefix(study, prefix):
    """The first reader's link, through a proxy that strips its prefix and tells the study nothing of it."""
    app = application(study)

    def proxy(environ, start):
        if not environ["PATH_INFO"].startswith(prefix + "/"):
            start("404 Not Found", [])
            return []
        return app(environ | {"PATH_INFO": environ["PATH_INFO"].removeprefix(prefix)}, start)

    server = make_server("127.0.0.1", 0, proxy, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}{prefix}{readers(study)[1][0]}"
    finally:
        server.shutdown()


def put(address, body):
    request = urllib.request.Request(address, json.dumps(body).encode(), method="PUT")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)
