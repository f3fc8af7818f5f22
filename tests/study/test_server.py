import http.client
import io
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from study.studies import PRIVATE, Pictures, answer, material, put, query, readers, running

from tellwhy.core.errors import InputError
from tellwhy.study import serve
from tellwhy.study.building import create


@pytest.fixture
def study(tmp_path):
    return create(material(), tmp_path / "heart.study", cases=4)


@pytest.mark.parametrize("kind", ["image", "table", "text"])
def test_nothing_that_a_reader_gets_names_a_method_label_file_or_patient(tmp_path, kind):
    study = create(material(kind), tmp_path / "heart.study", cases=4, control=True, repeats=1)
    client, (link, other) = readers(study)
    addresses = [link, f"{link}progress", *(f"/static/{name}" for name in ("reader.js", "views.js", "reader.css"))]
    addresses += [f"{link}cases/{page}{part}" for page in range(7) for part in ("", "/image")]
    replies = [client.get(address, buffered=True) for address in addresses]
    replies += [client.put(f"{link}cases/1", json=answer(ranks)) for ranks in ([1, 2, 3, 4], [1, 1, 1, 1], [])]
    assert {reply.status_code for reply in replies} == {200, 400, 404, 409}
    for reply in replies:
        sent = f"{reply.request.path} {reply.headers} {reply.data.decode('latin-1')}"
        assert [word for word in (*PRIVATE, other.split("/")[2], "reader-2") if word in sent] == []
        assert reply.headers["Cache-Control"] == "no-store" and reply.headers["Referrer-Policy"] == "no-referrer"
    # Nor is there a key or a number that follows a method or a case from page to page.
    case = client.get(f"{link}cases/1").json
    assert set(case) == {"candidates", "answer", {"image": "size", "table": "cells", "text": "text"}[kind]}
    assert all(isinstance(marks, list) for marks in case["candidates"])


def test_an_image_is_its_pixels_and_nothing_else(tmp_path):
    study = create(material("image"), tmp_path / "s", cases=1)
    client, (link, _) = readers(study)
    image = Image.open(io.BytesIO(client.get(f"{link}cases/1/image").data))
    assert np.array_equal(image, Pictures().original(query(study, "SELECT row FROM cases")[0][0]))
    assert image.info == {}


def test_a_link_opens_only_its_own_answers_and_never_results(study):
    client, (mine, other) = readers(study)
    client.put(f"{mine}cases/1", json=answer([3, 1, 2]))
    assert client.get(f"{mine}cases/1").json["answer"]["ranks"] == [3, 1, 2]
    assert client.get(f"{other}progress").json["answered"] == []
    assert all(client.get(f"{other}cases/{page}").json["answer"]["ranks"] is None for page in range(1, 5))
    wrong = mine[:-2] + "é/"
    for address in "/", "/results", f"{mine}results", "/heart.study", wrong, f"{wrong}progress", f"{wrong}cases/1":
        assert client.get(address).status_code == 404
    assert client.put(f"{wrong}cases/2", json=answer([1, 2, 3])).status_code == 404


def test_a_repeated_save_adds_nothing_and_a_stale_one_buries_nothing(study):
    client, (link, _) = readers(study)
    for _ in range(2):
        assert client.put(f"{link}cases/1", json=answer([1, 2, 2])).json["answer"]["revision"] == 1
    stale = client.put(f"{link}cases/1", json=answer([3, 2, 1]))
    assert stale.status_code == 409 and stale.json["answer"]["ranks"] == [1, 2, 2]
    assert client.put(f"{link}cases/1", json=answer(None, revision=1, none_adequate=True)).status_code == 200
    assert query(study, "SELECT revision, ranks, none_adequate FROM answers") == [(1, "[1, 2, 2]", 0), (2, "null", 1)]


def test_what_is_not_an_answer_is_refused(study):
    client, (link, _) = readers(study)
    bodies = [
        answer(ranks) for ranks in (None, [], [1, 2], [0, 1, 2], [1, 2, 4], [1, 2, "3"], [1, 2, 2.5], [1, 2, True])
    ]
    bodies += [answer([1, 2, 3]) | {"seconds": seconds} for seconds in (-1, float("nan"), 1e308)]
    for body in [*map(json.dumps, bodies), "", "[]", "{", b"\xff"]:
        assert client.put(f"{link}cases/1", data=body).status_code == 400
    for page in 0, 5, 10**30:
        assert client.put(f"{link}cases/{page}", json=answer([1, 2, 3])).status_code in (404, 405)
    assert query(study, "SELECT * FROM answers") == []


def test_a_lost_file_is_told_to_the_reader_and_named_only_to_the_organiser(study, said):
    client, (link, _) = readers(study)
    study.unlink()
    reply = client.put(f"{link}cases/1", json=answer([1, 2, 3]))
    assert reply.status_code == 503 and "heart" not in reply.text and "heart.study" in said[-1]
    assert not study.exists()


@pytest.mark.slow
def test_twenty_readers_and_a_killed_server_lose_and_double_nothing(tmp_path):
    study = create(material(), tmp_path / "s", cases=10, readers=20)
    sent = {(r, page): [1 + r % 3, 1 + page % 3, 1 + r // 7] for r in range(20) for page in range(1, 11)}
    confirmed, enough = [], threading.Event()

    def read(reader, link):
        for page in range(1, 11):
            put(f"{link}cases/{page}", answer(sent[reader, page]))
            confirmed.append((reader, page))
            if len(confirmed) >= 60:
                enough.set()

    def stored():
        rows = query(study, "SELECT reader, page, ranks FROM answers ORDER BY reader, page")
        return [((reader, page), json.loads(ranks)) for reader, page, ranks in rows]

    with ThreadPoolExecutor(20) as pool:
        with running(study) as (server, links):
            assert all(link.startswith("http://127.0.0.1:") for link in links)
            reading = [pool.submit(read, *pair) for pair in enumerate(links)]
            assert enough.wait(120)
            server.kill()
        cut_off = [error for job in reading if (error := job.exception())]
        assert cut_off and all(isinstance(error, OSError | http.client.HTTPException) for error in cut_off)
        with running(study) as (_, links):
            assert {key: sent[key] for key in confirmed}.items() <= dict(stored()).items()
            list(pool.map(read, range(20), links))  # Everyone sends everything again.
    assert stored() == sorted(sent.items())
    assert query(study, "PRAGMA integrity_check") == [("ok",)]


def test_a_busy_port_is_a_clear_error(study):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"in use.*another --port"):
        serve(study, port=taken.getsockname()[1])
    with pytest.raises(InputError, match="no port 70000"):
        serve(study, port=70000)


def test_other_files_and_newer_formats_are_refused(study, tmp_path):
    (tmp_path / "text").write_text("not a database, but long enough to be looked at " * 5)
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(study.read_bytes()[:6000])
    query(study, "PRAGMA user_version = 2")
    cases = {"none": "no study", "text": "as a study", "empty": "not a study", "cut": "whole copy", study: "format 2"}
    for name, words in cases.items():
        with pytest.raises(InputError, match=words):
            serve(tmp_path / name, port=0)


def test_torch_is_not_imported():
    subprocess.run([sys.executable, "-c", "import sys, tellwhy.study; sys.exit('torch' in sys.modules)"], check=True)
