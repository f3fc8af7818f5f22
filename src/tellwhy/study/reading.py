"""All that one reader can see and do. Nothing here reads a method's name, a label, an id or another reader's answer.

A reader knows a case only by its page in their own order, and a method only by its place on that page.
"""

import json
import secrets
import sqlite3
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field


class Refusal(Exception):
    """A request that is turned down, with its HTTP status and what the page is told."""

    def __init__(self, status: int, message: str, **more: Any) -> None:
        super().__init__(message)
        self.status, self.body = status, {"error": message, **more}


class Answer(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    ranks: list[int] | None
    """By place on the page. 1 is best, and equal numbers tie."""
    none_adequate: bool
    revision: int
    """The saved answer that the reader was looking at, or 0."""
    seconds: Annotated[float, Field(ge=0, le=1e9)]


class Reading:
    """The study as the holder of one secret link has it, within one transaction."""

    def __init__(self, db: sqlite3.Connection, secret: str) -> None:
        given = secret.encode(errors="replace")
        readers = db.execute("SELECT reader, name, secret FROM readers").fetchall()
        owners = [row for row in readers if secrets.compare_digest(row["secret"].encode(), given)]
        if not owners:
            raise Refusal(404, "This link is not part of the study. Ask the organiser for yours.")
        self.db, self.reader, self.name = db, owners[0]["reader"], owners[0]["name"]

    def progress(self) -> dict[str, Any]:
        kind, question = self.db.execute("SELECT kind, question FROM study").fetchone()
        (pages,) = self.db.execute("SELECT count(*) FROM trials WHERE reader = ?", (self.reader,)).fetchone()
        rows = self.db.execute("SELECT DISTINCT page FROM answers WHERE reader = ? ORDER BY page", (self.reader,))
        answered = [page for (page,) in rows]
        return {"reader": self.name, "kind": kind, "question": question, "pages": pages, "answered": answered}

    def case(self, page: int) -> dict[str, Any]:
        number, methods = self._trial(page)
        shown, marks = self.db.execute("SELECT shown, marks FROM cases WHERE number = ?", (number,)).fetchone()
        evidence = json.loads(marks)
        return {**json.loads(shown), "candidates": [evidence[at] for at in methods], "answer": self._saved(page)}

    def image(self, page: int) -> bytes:
        (image,) = self.db.execute("SELECT image FROM cases WHERE number = ?", (self._trial(page)[0],)).fetchone()
        if image is None:
            raise Refusal(404, "This case has no image.")
        return image

    def save(self, page: int, answer: Answer) -> dict[str, Any]:
        """Add an answer. The same answer again adds nothing, and one that would bury an unseen answer is refused."""
        count = len(self._trial(page)[1])
        if answer.ranks is None and not answer.none_adequate:
            raise Refusal(400, "Rank every candidate, or say that none is adequate.")
        if answer.ranks is not None and (len(answer.ranks) != count or not all(1 <= r <= count for r in answer.ranks)):
            raise Refusal(400, f"Give each of the {count} candidates a rank from 1 to {count}.")
        saved = self._saved(page)
        if (saved["ranks"], saved["none_adequate"]) != (answer.ranks, answer.none_adequate):
            if answer.revision != saved["revision"]:
                raise Refusal(409, "A different answer to this case is already saved.", answer=saved)
            values = self.reader, page, answer.revision + 1, json.dumps(answer.ranks), answer.none_adequate
            query = "INSERT INTO answers (reader, page, revision, ranks, none_adequate, seconds) VALUES (?,?,?,?,?,?)"
            self.db.execute(query, (*values, answer.seconds))
        return {"answer": self._saved(page), "answered": self.progress()["answered"]}

    def _trial(self, page: int) -> tuple[int, list[int]]:
        query = "SELECT number, methods FROM trials WHERE reader = ? AND page = ?"
        if (row := self.db.execute(query, (self.reader, page)).fetchone()) is None:
            raise Refusal(404, "There is no such case.")
        return row["number"], json.loads(row["methods"])

    def _saved(self, page: int) -> dict[str, Any]:
        query = (
            "SELECT ranks, none_adequate, revision FROM answers WHERE reader = ? AND page = ? ORDER BY revision DESC"
        )
        ranks, none_adequate, revision = self.db.execute(query, (self.reader, page)).fetchone() or ("null", False, 0)
        return {"ranks": json.loads(ranks), "none_adequate": bool(none_adequate), "revision": revision}
