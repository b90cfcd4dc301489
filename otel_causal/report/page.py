"""One self-contained HTML page: the data, and the scripts that draw it."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any

from otel_causal.basics import printable
from otel_causal.report.headline import Headline

_SHARED = ("words.js", "elements.js", "axes.js", "lanes.js", "shell.js")
_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>otel-causal</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<main><noscript><h1>{summary}</h1><p>The rest of this report needs JavaScript.</p></noscript></main>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def render_page(
    headline: Headline, data: dict[str, Any], views: Sequence[str] = ("report",)
) -> str:
    """`data` holds `caveats`, and whatever the views read.

    A view is named by its folder, in whose view/ one script calls `addView`.
    """
    style, script, data = _asset("page.css"), script_of(views), data | headline.for_a_page()
    return _PAGE.format(
        policy=_policy(style, script, live=bool(data.get("live"))),
        style=style,
        script=script,
        summary=escape(printable(headline.summary)),
        # With no "<", no name can end the element or open a comment in it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def script_of(views: Sequence[str]) -> str:
    # Each view has a block of its own, so that two views' names cannot clash.
    blocks = [f"{{\n{_view(view)}}}\n" for view in views]
    return "\n".join([*map(_asset, _SHARED), *blocks, "start();\n"])


def _policy(style: str, script: str, live: bool) -> str:
    rules = [
        "default-src 'none'",
        f"style-src {_digest(style)}",
        f"script-src {_digest(script)}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    return "; ".join([*rules, "connect-src 'self'"] if live else rules)


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


@cache
def _asset(name: str) -> str:
    return (files("otel_causal") / "report" / "assets" / name).read_text(encoding="utf-8")


@cache
def _view(folder: str) -> str:
    scripts = sorted((files("otel_causal") / folder / "view").iterdir(), key=lambda one: one.name)
    return "\n".join(script.read_text(encoding="utf-8") for script in scripts)
