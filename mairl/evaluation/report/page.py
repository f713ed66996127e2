"""An HTML page that holds its own pictures and video."""

import base64
from collections.abc import Iterable

from mairl.evaluation.report.markup import html_text

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.7rem; white-space: nowrap }
thead, tbody { border-bottom: 1px solid #bbb }
.text { text-align: left }
.figure { text-align: right }
ul { color: #555; font-size: 13px; padding-left: 1.2rem }
img, video { max-width: 100% }
.row img { width: 14rem }
summary { cursor: pointer }
"""


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image(png: bytes, description: str) -> str:
    return f'<img src="{data_url("image/png", png)}" alt="{html_text(description)}">'


def video(mp4: bytes) -> str:
    return f'<video controls loop muted playsinline src="{data_url("video/mp4", mp4)}"></video>'


def document(title: str, sections: Iterable[tuple[str, str]]) -> str:
    """Sections are headings with their HTML. Empty ones are left out."""
    body = "".join(f"<h2>{html_text(name)}</h2>\n{html}\n" for name, html in sections if html)
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,">\n<title>{html_text(title)}</title>\n'
        f"<style>{STYLE}</style>\n<h1>{html_text(title)}</h1>\n{body}</html>\n"
    )
