"""Takes the README's picture of the web page: the chat beside the live view, with a real model."""

import base64
import tempfile
from pathlib import Path

from support.browser import Browser, Page
from support.places import ROOT, hub_folder
from support.server import Server

MODEL = "SmolLM2-360M-Instruct"
WIDTHS, HEIGHT = (620, 920), 1040
CONVERSATIONS = [
    ["Why is the sky blue? One sentence.", "And why are sunsets red? One sentence."],
    [
        "Write a Python function that checks whether a number is prime. No explanation.",
        "Add type hints to it.",
    ],
]


def talk(page):
    page.run("$('#colour').click()")
    for conversation in CONVERSATIONS:
        page.run("$('#new-chat').click()")
        for count, text in enumerate(conversation, 1):
            page.type(text)
            page.press("Enter")
            page.wait(f"$$('.assistant .actions').length === {count}")


def take(page, url, scratch, path):
    page.show_as(WIDTHS[0], HEIGHT)
    page.open(url)
    page.wait("$('#server').dataset.state")
    talk(page)
    page.screenshot(scratch / "0.png")
    page.show_as(WIDTHS[1], HEIGHT, "dark")
    page.run("$('#tab-live').click()")
    page.wait("$('#requests td')")
    page.screenshot(scratch / "1.png")

    halves = [base64.b64encode((scratch / f"{i}.png").read_bytes()).decode() for i in range(2)]
    images = "".join(f"<img src='data:image/png;base64,{half}'>" for half in halves)
    page.show_as(sum(WIDTHS), HEIGHT)
    page.open(f"data:text/html,<body style='margin:0;display:flex;overflow:hidden'>{images}")
    page.screenshot(path)


if __name__ == "__main__":
    flags = ["-m", hub_folder(f"HuggingFaceTB/{MODEL}"), "--quant", "Q8_0", "-a", MODEL]
    with Server(*flags, "-t", 1, "--temp", 0) as server, tempfile.TemporaryDirectory() as folder:
        browser = Browser(Path(folder) / "profile")
        try:
            take(Page(browser), server.url, Path(folder), ROOT / "docs" / "page.png")
        finally:
            browser.close()
