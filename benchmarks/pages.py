"""How quick is a page of all 48,842 rows of Adult: to write, and in Chromium to open, search and order?"""

import shutil
import time

import pandas as pd
from harness import DATA, WORK, show, timed
from playwright.sync_api import expect, sync_playwright

import tellwhy

frame = pd.read_csv(DATA / "tables/adult.csv.gz").drop(columns="split")
frame["customer"] = [f"C-{row * 7919 % 100_000:05}" for row in range(len(frame))]
explanations = tellwhy.fit(frame[:6000], target="income", id="customer", keep=4, epochs=3).explain(frame, full=True)
with timed() as clock:
    explanations.save(path := WORK / "adult.html")
show("write", rows=len(frame), cpu=clock.cpu, megabytes=path.stat().st_size / 1e6)

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    top = max(explanations, key=lambda record: float(f"{record['probabilities']['>50K']:.6g}"))["id"]
    first, search = page.locator(".row .who").first, page.get_by_label("Search")
    for name, act, expected in [
        ("open", lambda: page.goto(path.resolve().as_uri()), frame["customer"][0]),
        ("first search", lambda: search.fill(frame["customer"][48_000]), frame["customer"][48_000]),
        ("next search", lambda: search.fill(frame["customer"][777]), frame["customer"][777]),
        ("clear", lambda: search.fill(""), frame["customer"][0]),
        ("order", lambda: page.locator("[name=order]").select_option("-value"), top),
    ]:
        began = time.perf_counter()
        act()
        expect(first).to_contain_text(expected, timeout=60_000)
        show(name, seconds=time.perf_counter() - began)
