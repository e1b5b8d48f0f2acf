"""Makes card.png from the local model in a real JupyterLab: python docs/screenshot.py

It needs the extras `test` and `local`, and Chromium.
"""

import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from browser import expect, jupyter  # noqa: E402

SETUP = """%load_ext nbtools
%model local
import sqlite3, pandas as pd
db = sqlite3.connect(":memory:")
sales = {"city": ["Oslo", "Lisbon", "Oslo"], "year": [2025, 2026, 2026], "revenue": [120, 340, 95]}
pd.DataFrame(sales).to_sql("sales", db, index=False);"""
TOOL = '''%%tool run_sql(sql: str)
"""Run a SQL query on the table sales(city, year, revenue)."""
pd.read_sql(sql, db)'''
CELLS = [SETUP, TOOL, "%%ask\nShow the total revenue of each city."]

with tempfile.TemporaryDirectory() as folder, jupyter(Path(folder)) as lab, lab.open(CELLS, width=1240, scale=2) as nb:
    nb.run_all()
    expect(nb.field("sql")).to_be_visible(timeout=900_000)  # The first use downloads the model.
    nb.field("sql").fill(nb.field("sql").input_value().replace(" GROUP", " WHERE year = 2026 GROUP"))
    nb.page.keyboard.press("Escape")
    expect(nb.cards.locator("ins").first).to_be_visible()
    nb.page.add_style_tag(content=".jp-cell-toolbar, .jp-Collapser { visibility: hidden }")
    cells = [nb.page.locator(".jp-CodeCell").nth(index) for index in (1, 2)]
    cells[0].evaluate("cell => { document.activeElement.blur(); cell.scrollIntoView() }")
    first, last = (cell.bounding_box() for cell in cells)
    nb.page.screenshot(path=HERE / "card.png", clip=first | {"height": last["y"] + last["height"] - first["y"] + 6})
