"""HTML pages. Each extends `templates/base.html`, and is one file that fetches nothing."""

import base64
import hashlib
import shlex
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from failarium._report.predicate_words import in_words
from failarium._util import wording


def render(template: str, **values: Any) -> str:
    """A page. Every value in it is escaped, and its policy allows only what `asset` gave it."""
    return wording.safe(environment().get_template(template).render(**values))


@cache
def asset(*names: str) -> Markup:
    """Stylesheets or a script of our own, to stand in a page as they are."""
    folder = resources.files(__package__) / "templates"
    return Markup("".join((folder / name).read_text("utf-8") for name in names))


def _allowing(text: str) -> Markup:
    """How a content security policy names one inline stylesheet or script."""
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return Markup(f"'sha256-{digest}'")


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals.update(asset=asset)
    made.filters.update(
        allowing=_allowing,
        brief=wording.brief,
        bytes=wording.size,
        counted=wording.count,
        in_words=in_words,
        number="{:,}".format,
        shell=shlex.join,
    )
    return made
