"""Find the templates, scripts and styles from which documents are drawn, and keep their text valid."""

import re
from pathlib import Path

import jinja2

PAGE = Path(__file__).parent / "page"
NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(PAGE)
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True).get_template(name)


def xml_safe(text: str) -> str:
    return NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)
