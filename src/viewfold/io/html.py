"""Self-contained HTML pages, for the report and the service."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from viewfold.core.arrays import Pixels
from viewfold.io.images import encode_jpeg

_TITLE = "<title>viewfold</title>"


def build_page(package: str, facts: dict[str, Any]) -> str:
    """Return the package's page.html with its scripts inlined in name order, and `facts` embedded as JSON.

    User text appears only in the JSON, and the scripts insert it as text nodes. The policy blocks all other scripts.
    """
    assets = files("viewfold.io") / "assets"
    page_scripts = sorted((file for file in files(package).iterdir() if file.name.endswith(".js")), key=str)
    script = "\n".join(file.read_text("utf-8") for file in [assets / "drawing.js", *page_scripts])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    # Only "<" can end a script element early.
    facts_json = json.dumps(facts, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}; connect-src 'self'; base-uri 'none'">
<link rel="icon" href="data:,">
{_TITLE}
<style>{(assets / "style.css").read_text("utf-8")}</style>
{(files(package) / "page.html").read_text("utf-8")}
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="facts">{facts_json}</script>
<script>{script}</script>
</html>
"""


def is_own_page(path: Path) -> bool:
    """Return whether `build_page` wrote the file."""
    with path.open("rb") as file:
        return _TITLE.encode() in file.read(1024)


def encode_data_url(image: Pixels, quality: int = 85) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(image, quality).data).decode()
