"""Headless Chromium, and a model with a name that would run as a script if a page did not escape it."""

import shutil
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

XSS_PAYLOAD = "<script>alert(1)</script>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
requires_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
_PROVOKED_ERRORS = "status of 4", "ERR_INTERNET_DISCONNECTED"  # Tests cause these on purpose.


def rename_instance(model, old_name, new_name):
    captures = tuple(
        replace(capture, instance=new_name) if capture.instance == old_name else capture
        for capture in model.label_map.captures
    )
    return replace(model, label_map=replace(model.label_map, captures=captures))


@contextmanager
def launch_browser(*flags):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *flags])


@contextmanager
def open_browser_page(origin, browser=None):
    """Yield a page, and fail on any dialog, script error or request outside `origin`. Tests may share a `browser`."""
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_console_error(message):
        if message.type == "error" and not any(text in message.text for text in _PROVOKED_ERRORS):
            errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith((origin, "data:")):
            errors.append(request.url)

    with nullcontext(browser) if browser else launch_browser() as launched, launched.new_page() as page:
        page.on("dialog", record_dialog)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", record_console_error)
        page.on("request", record_external_request)
        yield page
    assert not errors, errors


def assert_fits_mobile_viewport(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
