"""Writes `report.html`.

page.py    puts the run's data, the scripts and the styles into one file
dom.js     builds elements, and formats numbers
charts.js  draws the charts, in SVG
page.js    draws the tables and the chosen case, and handles input
page.css   the styles
"""

from .page import render_html

__all__ = ["render_html"]
