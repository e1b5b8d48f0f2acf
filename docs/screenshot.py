"""Makes card.png from a real JupyterLab. Needs the test extra and Chromium: python docs/screenshot.py"""

import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from browser import expect, jupyter  # noqa: E402

SQL = "SELECT city, SUM(revenue) AS revenue\nFROM sales\nGROUP BY city ORDER BY revenue DESC"
SETUP = f"""%load_ext nbtools
from nbtools.testing import ScriptedModel, call
script = ScriptedModel(["I will add up the revenue for each city.", call("run_sql", sql={SQL!r})])
%model {{{{script}}}}"""
TOOL = '%%tool run_sql(sql: str)\n"""Run a query on the sales database."""\npd.read_sql(sql, db)'
CELLS = [SETUP, TOOL, "%%ask\nWhich cities sell the most?"]

with tempfile.TemporaryDirectory() as folder, jupyter(Path(folder)) as lab, lab.open(CELLS, width=900, scale=2) as nb:
    nb.run_all()
    nb.retype(nb.field("sql"), SQL.replace("FROM sales", "FROM sales WHERE year = 2026"))
    nb.page.keyboard.press("Tab")
    expect(nb.cards.locator("ins").first).to_be_visible()
    nb.page.add_style_tag(content=".jp-cell-toolbar, .jp-Collapser { visibility: hidden }")
    first, last = (nb.page.locator(".jp-CodeCell").nth(index).bounding_box() for index in (1, 2))
    nb.page.screenshot(path=HERE / "card.png", clip=first | {"height": last["y"] + last["height"] - first["y"] + 6})
