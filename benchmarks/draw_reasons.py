"""Draw the README's image: a page of reasons for gradient-boosted trees on scikit-learn's wine measurements.

python benchmarks/draw_reasons.py
"""

import os
import shutil
from pathlib import Path

from harness import WORK
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

import tellwhy

x, y = load_wine(return_X_y=True, as_frame=True)
x, new, y, _ = train_test_split(x, y, test_size=20, random_state=0)
names = {column: column.replace("_", " ") for column in x}
classes = [f"cultivar {letter}" for letter in "ABC"]
reasons = tellwhy.explain(
    new[:2], XGBClassifier().fit(x, y), background=x, change=True, display_names=names, classes=classes
)
WORK.mkdir(exist_ok=True)
reasons.save(WORK / "reasons.html")
with sync_playwright() as browsers:
    browser = browsers.chromium.launch(executable_path=os.environ.get("TELLWHY_CHROMIUM") or shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 900}, device_scale_factor=1.3)
    page.goto((WORK / "reasons.html").resolve().as_uri())
    page.locator(".rows").screenshot(path=Path(__file__).parents[1] / "docs/images/reasons.png")
