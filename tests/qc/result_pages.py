"""What must hold for every page of a model, a comparison or an analysis."""

import re
from urllib.parse import unquote, urlparse

import numpy as np
import pandas as pd

from qc.pages import number

TABLES = """[...document.querySelectorAll('.table')].map(table => ({
    link: table.querySelector(':scope > a').href,
    rows: [...table.querySelectorAll('tr')].map(row => [...row.cells].map(cell => cell.textContent))}))"""


def checked(tab, file):
    """The page's text. Every picture shows, nothing overflows, and each table agrees with its CSV file."""
    tab.open(file)
    assert tab.run("[...document.images].every(image => image.naturalWidth > 0)")
    assert tab.run("document.documentElement.scrollWidth <= innerWidth")
    links = tab.run("[...document.querySelectorAll('figcaption a')].map(link => link.getAttribute('href'))")
    assert len(links) == tab.run("document.images.length") > 0
    assert all("<svg" in (file.parent / link).read_text() for link in links)
    for table in tab.run(TABLES):
        saved = pd.read_csv(unquote(urlparse(table["link"]).path))
        shown = pd.DataFrame(table["rows"][1:], columns=table["rows"][0])
        assert all(shown.columns) and len(saved) == len(shown)
        for heading in saved.select_dtypes(float).columns.intersection(shown.columns):
            for text, value in zip(shown[heading], saved[heading], strict=True):
                assert np.isnan(value) or number(float(text.split()[0])) == number(value)
    text = tab.run("document.body.innerText")
    assert not re.search(r"\de[-+]\d|\bnan\b|None", text)
    return text
