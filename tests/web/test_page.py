"""The web page in Chromium, worked by keyboard alone. Screenshots go to build/screenshots."""

import base64
import io
import json
import subprocess
from pathlib import Path

import pytest
from minimal_model import model_path
from PIL import Image
from support.browser import Browser, Page
from support.pictures import data_url, noise, saved, to_base64, word
from support.places import BUILD, LOCKSTEP, wide
from support.server import Server, wait_for

pytestmark = pytest.mark.heavy

KEY = "sesame"
HTML = '<img src="x" onerror="window.broken=1"><script>window.broken=1</script> <b>bold</b> &amp;'
MARKDOWN = f"""# Title
Some **bold *and* more**, `co*de*`, a_b_c, 2 * 3 * 4, [a link](https://example.org/a_(b)).
{HTML} [bad](javascript:alert(1)) ![picture](http://other.test/a.png)

1. one
   - inner
2. two

| a | b |
|---|---|
| 1 | 2 |

> quoted

```html
  {HTML}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = model_path("recurrent", tmp_path_factory.mktemp("model"))
    flags = ["-c", 200_000, "-a", "<i>tiny</i>", "--no-spec-dm-adaptive", "--ignore-eos"]
    with Server("-m", model, "-t", 1, "--api-key", KEY, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    try:
        yield Page(browser)
    finally:
        browser.close()


@pytest.fixture
def visit(tab, server):
    """Opens the page with these settings and saved messages. It may make no error of its own."""

    def opened(messages=(), **settings):
        tab.show_as(1100, 700)
        if tab.run("location.origin") != server.url:
            tab.open(f"{server.url}/icon.svg")
        items = {"lockstep.settings": {"key": KEY, "max_tokens": "24", "shown": "a"} | settings}
        if messages:
            linked = [message | {"parent": index - 1} for index, message in enumerate(messages)]
            items["lockstep.chat.a"] = {"id": "a", "messages": linked, "leaf": len(linked) - 1}
        texts = {name: json.dumps(item) for name, item in items.items()}
        tab.run(f"localStorage.clear(); Object.assign(localStorage, {json.dumps(texts)}); 0")
        tab.forget_events()
        tab.open(server.url)
        tab.wait("$('#server').dataset.state")
        return tab

    yield opened
    assert tab.events("Runtime.exceptionThrown") == []
    assert [e for e in tab.events("Log.entryAdded") if e["entry"]["source"] == "security"] == []
    urls = [event["request"]["url"] for event in tab.events("Network.requestWillBeSent")]
    assert [url for url in urls if not url.removeprefix("blob:").startswith(server.url)] == []


def exchange(content, reasoning="", marks=()):
    reply = {"role": "assistant", "content": content, "reasoning": reasoning}
    return [
        {"role": "user", "content": HTML},
        reply | {"marks": {"content": marks, "reasoning": []}},
    ]


def settle(page, n_replies):
    page.wait(f"$$('.assistant .actions').length === {n_replies}")


def say(page, text):
    n_replies = page.count(".assistant")
    page.type(text)
    page.press("Enter")
    settle(page, n_replies + 1)


def use(page, name, back=True):
    page.tab_to(name, back)
    page.press("Enter")


def last_request(page):
    sent = [event["request"] for event in page.events("Network.requestWillBeSent")]
    return json.loads([request for request in sent if request["method"] == "POST"][-1]["postData"])


def test_a_chat_shows_the_reply_its_speed_and_its_reuse_and_is_kept(visit, server):
    page = visit()
    use(page, "Settings")
    page.type("Be brief.")
    for name, text in ("temperature", "0.5"), ("seed", "3"):
        page.tab_to(name)
        page.type(text)
    page.press("Enter")
    page.tab_to("Message")
    page.type("first")
    page.press("Enter", shift=True)
    say(page, "line")
    say(page, "second")
    request = last_request(page)
    assert (request["temperature"], request["seed"]) == (0.5, 3)
    assert [m["content"] for m in request["messages"][:2]] == ["Be brief.", "first\nline"]

    response = server.fetch(
        "POST", "/v1/chat/completions", request | {"stream": False}, {"X-Api-Key": KEY}
    )
    reasoning = json.loads(response.body)["choices"][0]["message"]["reasoning_content"]
    chat = page.run("Object.values(localStorage).map(JSON.parse).find(item => item.messages)")
    reply = chat["messages"][-1]
    assert reply["reasoning"] == reasoning and reply["timings"]["cache_n"] > 0
    facts = page.text(".facts")
    assert "tokens/s" in facts and f"\n{reply['timings']['cache_n']} of " in facts

    assert page.text(".reasoning") == "Reasoning"
    use(page, "Reasoning")
    assert len(page.text(".reasoning")) > 20
    page.open(server.url)
    settle(page, 2)
    use(page, "New chat")
    assert page.count("article") == 0
    use(page, "first line")
    assert page.text(".facts") == facts


def test_edit_and_regenerate_keep_the_old_versions(visit):
    page = visit(exchange("the old reply"))
    use(page, "Regenerate")
    page.wait("$('.versions')?.innerText.includes('2/2')")
    assert [message["content"] for message in last_request(page)["messages"]] == [HTML]
    page.press("ArrowUp")
    page.type(" edited")
    page.press("Enter")
    page.wait("$('.user .versions')")
    assert page.text(".bubble") == last_request(page)["messages"][0]["content"] == f"{HTML} edited"
    use(page, "Previous version")
    page.tab_to("Regenerate")
    use(page, "Previous version", back=False)
    assert (page.text(".bubble"), page.text(".answer")) == (HTML, "the old reply")


def test_escape_stops_a_long_prompt_and_the_button_a_long_reply(visit, server):
    def running():
        return json.loads(server.fetch("GET", "/live", None, {"X-Api-Key": KEY}).body)["running"]

    page = visit(max_tokens="", system=" basa" * 60_000)
    page.type("Hello")
    page.press("Enter")
    page.wait("$('progress')?.value > 0 && $('.facts').innerText.includes('Reading the prompt')")
    page.press("Escape")
    settle(page, 1)
    wait_for(lambda: running() == [], "the server to stop")

    page = visit(max_tokens="")
    page.type("Hello")
    page.press("Enter")
    page.wait("$('.facts')?.innerText.includes('tokens/s')")
    page.run("$('#send').click()")
    settle(page, 1)
    assert "stopped" in page.text(".facts") and page.run("$('.reasoning .prose').textContent")
    wait_for(lambda: running() == [], "the server to stop")


def test_markdown_is_rendered_and_html_is_not(visit):
    page = visit(exchange(MARKDOWN, reasoning=HTML))

    def texts(selector):
        return page.run(f"$$('.answer {selector}').map(element => element.textContent)")

    assert page.text(".bubble") == HTML == page.run("$('.reasoning .prose').textContent")
    assert page.text("#server") == "<i>tiny</i>"
    assert page.count("main :is(img[src=x], script, b, i)") == 0 and not page.run("window.broken")
    assert (
        texts("h2") == ["Title"] and texts("strong") == ["bold and more"] and texts("em") == ["and"]
    )
    assert texts("code") == ["co*de*", f"  {HTML}\n"]
    assert texts("ol > li > ul") == ["inner"] and texts("td") == [" 1 ", " 2 "]
    assert texts("blockquote") == ["quoted"] and "a_b_c, 2 * 3 * 4" in texts("p")[0]
    links = page.run("$$('.answer a').map(a => a.href)")
    assert links == ["https://example.org/a_(b)", "http://other.test/a.png"]


def test_an_indented_fence_does_not_end_a_code_block(visit):
    code = 'def f():\n    """\n    ```\n    f()\n    ```\n    """'
    page = visit(exchange(f"```python\n{code}\n```"))
    assert page.run("$$('.answer code').map(element => element.textContent)") == [code]


def test_no_markdown_hangs_the_page(visit):
    page = visit()
    longest = page.run("""import("./markdown.js").then(({markdown}) => Math.max(...
        ["> ", "- ", "*a ", "**a ", "[", "[a](", "`", "_a ", "|\\n|-", "1. a\\n   ", " ", "- \\n"]
        .map(part => markdown(part.repeat(20000)).length)))""")
    assert longest >= 1


def test_tokens_take_their_drafters_colour(visit):
    page = visit(
        exchange("plain **so bold** end", marks=[[3, 10, "mtp"]]), top_k="1", max_tokens="300"
    )
    assert page.count(".drafted") == 0
    page.tab_to("Colour tokens by drafter")
    page.press(" ")
    assert page.run("$$('.answer .by-network').map(span => span.textContent)") == ["in ", "so"]
    page.tab_to("Message", back=True)
    say(page, "Hello")
    assert page.count(".reasoning .by-lookup") > 0 and "drafts accepted" in page.text(".facts")


def test_a_key_is_asked_for_until_it_is_right(visit):
    page = visit(key="")
    for key in "wrong", KEY:
        page.wait("$('#sign-in').open")
        assert ("refused" in page.text("#sign-in")) == (key == KEY)
        page.type(key)
        page.press("Enter")
    page.wait("$('#server').dataset.state === 'well'")
    say(page, "Hello")
    assert "24 tokens" in page.text(".facts")


def test_a_refusal_is_shown(visit):
    page = visit(top_p="2")
    say(page, "Hello")
    assert "top_p" in page.text(".failure")


@pytest.mark.parametrize(("width", "scheme"), [(1100, "light"), (360, "dark")])
def test_both_views_fit_and_follow_the_colour_scheme(visit, width, scheme):
    def check(view):
        assert page.run(f"[...$$('html, #scroller, #live')].every(e => e.scrollWidth <= {width})")
        red = int(page.run("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
        assert (red < 128) == (scheme == "dark")
        (BUILD / "screenshots").mkdir(exist_ok=True)
        page.screenshot(BUILD / "screenshots" / f"{view}-{width}-{scheme}.png")

    page = visit(exchange(MARKDOWN))
    page.show_as(width, 760, scheme)
    say(page, "x" * 200)
    check("chat")
    use(page, "Live")
    page.wait("$('#requests td')")
    assert page.count("rect.reply") and page.count(".branch") and page.count(".checkpoint")
    assert "well" in page.text("#drafters") and "Checkpoints" in page.text("#memory")
    assert "Nothing cached begins this way" in page.text("#requests")
    check("live")


def test_the_live_view_of_one_key_among_several_shows_its_endings_and_causes(tab, tmp_path):
    model = model_path("windowed", tmp_path)
    with Server("-m", model, "-t", 1, "-c", 256, "--api-key", f"{KEY},other") as server:
        for key, fields in [(KEY, {"n_predict": 9}), (KEY, {"samplers": [HTML]}), ("other", {})]:
            body = {"prompt": "Hello", "ignore_eos": True} | fields
            server.fetch("POST", "/completion", body, {"X-Api-Key": key})
        tab.show_as(1100, 760)
        tab.open(f"{server.url}/icon.svg")
        tab.run(f"localStorage.setItem('lockstep.settings', JSON.stringify({{key: '{KEY}'}}))")
        tab.open(f"{server.url}/#live")
        tab.wait("$('#requests .cause')")
        assert f"there is no sampler '{HTML[:20]}" in tab.text("#requests .cause")
        assert "length" in tab.text("#requests") and tab.count("#requests tr") == 3
        assert tab.count("rect.reply") == 1 and not tab.run("$('#memory').offsetParent")
        (BUILD / "screenshots").mkdir(exist_ok=True)
        tab.screenshot(BUILD / "screenshots" / "live-one-key.png")
        tab.open("about:blank")


def test_another_site_cannot_use_a_server_without_a_key(tab, tmp_path):
    """The other site is a second server's /health, which has no policy of its own."""
    flags = ["-m", model_path("windowed", tmp_path), "-t", 1, "-c", 256]
    post = "{method: 'POST', body: JSON.stringify({prompt: 'a', n_predict: 1}), ...OPTIONS}"

    def attempt(url, options="{}"):
        call = f"fetch('{url}/completion', {post.replace('OPTIONS', options)})"
        return tab.run(f"{call}.then(response => response.status, () => 'failed')")

    with Server(*flags, "--allowed-hosts", "*") as site:
        port = site.address[1]
        with Server(*flags, "--cors-origins", f"http://friend.test:{port}") as server:
            tab.open(f"http://stranger.test:{port}/health")
            assert attempt(server.url, "{headers: {'X-Forwarded-Host': location.host}}") == "failed"
            assert attempt(server.url) == "failed"
            attempt(server.url, "{mode: 'no-cors'}")
            tab.open(f"http://rebound.test:{server.address[1]}/health")
            assert attempt("") == 403
            disguise = "{headers: {'Accept-Language': '', 'User-Agent': 'curl'}}"
            assert tab.run(f"fetch('/props', {disguise}).then(response => response.status)") == 403
            assert server.get("/live")["totals"]["generated"] == 0

            tab.open(f"http://friend.test:{port}/health")
            assert attempt(server.url, "{headers: {Authorization: 'Bearer none'}}") == 200


def test_the_agents_view_has_what_launch_prints(visit, server):
    page = visit()
    page.tab_to("Agents")
    page.press("Enter")
    page.wait("$$('#commands pre').length === 4")
    page.run("navigator.clipboard.writeText = async (text) => { window.copied = text; }")
    for agent in "claude", "codex", "opencode", "aider":
        flags = ["--print", "--port", str(server.address[1]), "--api-key", KEY]
        printed = subprocess.check_output([LOCKSTEP, "launch", agent, *flags], text=True)
        page.tab_to("Copy")
        page.press("Enter")
        assert page.run("window.copied") + "\n" == printed and KEY not in printed
    page.show_as(360, 700)
    assert page.run("document.documentElement.scrollWidth") <= 360


def attach(page, folder, files):
    """As the file dialog does."""
    for name, data in files.items():
        (folder / name).write_bytes(data)
    picker = page.call("Runtime.evaluate", expression="document.getElementById('picker')")
    paths = [str(folder / name) for name in files]
    page.call("DOM.setFileInputFiles", files=paths, objectId=picker["result"]["objectId"])


def hand_over(page, how, name, data, **texts):
    """Pastes or drops a file."""
    event = "ClipboardEvent" if how == "paste" else "DragEvent"
    page.run(f"""{{
        const data = new DataTransfer();
        const bytes = Uint8Array.from(atob("{to_base64(data)}"), (c) => c.charCodeAt(0));
        data.items.add(new File([bytes], {json.dumps(name)}));
        Object.entries({json.dumps(texts)}).forEach(([type, text]) => data.setData(type, text));
        const options = {{clipboardData: data, dataTransfer: data, bubbles: true}};
        $('#prompt').dispatchEvent(new {event}("{how}", options));
    }}""")


def pretend_to_see(page):
    """The page then sends images, and the server names them as dropped."""
    page.wait("$('#server').dataset.state === 'well'")
    page.run("import('./attachments.js').then((module) => module.setSeesImages(true))")
    page.run("""{
        const real = fetch;
        window.fetch = (path, options) => {
            window.sent = options.body || window.sent;
            return real(path, options);
        };
    }""")


def sent_parts(page):
    return json.loads(page.run("window.sent"))["messages"][0]["content"]


@wide
def test_text_files_are_read_as_they_were_saved_and_others_get_a_cause(visit, tmp_path):
    page = visit()
    page.wait("$('#server').dataset.state === 'well'")
    text = f"Café: 5 €\n{HTML}\n"
    windows = text.replace("\n", "\r\n")
    good = {
        "<b>a.ts": windows.encode("utf-8-sig"),
        "b.csv": f"\ufeff{windows}".encode("utf-16-le"),
        "c": f"\ufeff{text}".encode("utf-16-be"),
        "d.txt": windows.encode("cp1252"),
    }
    bad = {"e.pdf": b"%PDF-1.4", "f.zip": b"PK\3\4\0", "g.txt": saved(noise())}
    attach(page, tmp_path, good | bad | {"unwanted": b"x"})
    page.wait("$$('#waiting li').length === 5")
    notice = page.text("#notice")
    for remark in "d.txt” is not UTF-8", "e.pdf” is a PDF", "f.zip” is neither", "takes only text":
        assert remark in notice
    use(page, "Remove unwanted")
    say(page, "Compare")
    parts = [part["text"] for part in last_request(page)["messages"][0]["content"]]
    assert parts == [*(f"File: {name}\n{text}" for name in good), "Compare"]
    assert page.count("main b") == page.count("#waiting li") == 0


def test_an_edit_can_take_a_file_off_and_a_cut_log_stays_utf_8(visit, tmp_path):
    page = visit()
    page.wait("$('#server').dataset.state === 'well'")
    attach(page, tmp_path, {"a.log": "Café 日本".encode()[:-1], "b.txt": b"Too long"})
    page.wait("$$('#waiting li').length === 2")
    say(page, "Read")
    use(page, "Edit")
    use(page, "Remove b.txt")
    page.press("Enter")
    page.wait("$('.versions')")
    settle(page, 1)
    parts = [part["text"] for part in last_request(page)["messages"][0]["content"]]
    assert parts == ["File: a.log\nCafé 日\ufffd", "Read"]


def test_images_are_sent_as_they_are_and_kept_outside_local_storage(visit, server, tmp_path):
    page = visit()
    pretend_to_see(page)
    large, photo = saved(noise(1500, 1200), compress_level=0), saved(noise(), "JPEG")
    assert len(large) > 5 << 20  # which local storage could not hold
    attach(page, tmp_path, {"large.png": large})
    hand_over(page, "paste", "cells.png", photo, **{"text/html": "<td>1", "text/plain": "1"})
    hand_over(page, "paste", "misnamed.png", photo)
    hand_over(page, "drop", "old.bmp", saved(noise(), "BMP"))
    say(page, "")
    urls = [part["image_url"]["url"] for part in sent_parts(page)]
    assert urls[:2] == [data_url(large), data_url(photo, "image/jpeg")] and len(urls) == 3
    converted = Image.open(io.BytesIO(base64.b64decode(urls[2].split(",")[1])))
    assert converted.format == "PNG" and converted.convert("RGB").tobytes() == noise().tobytes()
    assert "did not get: content image_url" in page.text(".facts")

    page.run("import('./files.js').then(({blobOf}) => blobOf({id: 0}))")  # waits for the writes
    page.open(server.url)
    page.wait("$$('.user img').filter((image) => image.naturalWidth > 0).length === 3")
    assert page.text(".title") == "large.png, misnamed.png, old.bmp"
    pretend_to_see(page)
    page.press("ArrowUp")
    page.type("And now?")
    page.press("Enter")
    page.wait("$('.user .versions')")
    assert [part["image_url"]["url"] for part in sent_parts(page)[:3]] == urls

    files = page.run("Object.values(localStorage).map(JSON.parse).find(c => c.messages).messages")
    page.run("window.confirm = () => true; $('.delete').click()")
    find = (
        f"import('./files.js').then((module) => module.blobOf({json.dumps(files[0]['files'][0])}))"
    )
    assert page.run(f"{find}.then(Boolean)") is False


@wide
def test_a_chat_outlives_its_files_and_a_storage_that_is_full(visit, server):
    page = visit()
    pretend_to_see(page)
    page.run("IDBObjectStore.prototype.put = function () { this.transaction.abort(); }; 0")
    hand_over(page, "drop", "shot.png", saved(noise()))
    say(page, "Look")
    assert "image_url" in sent_parts(page)[0]
    page.wait("$('#notice').innerText.includes('would not save “shot.png”')")
    page.open(server.url)
    page.wait("$('.user .files').innerText.includes('shot.png (lost')")
    say(page, "Again")
    parts = last_request(page)["messages"][0]["content"]
    assert "has lost this file" in parts[0]["text"] and parts[1]["text"] == "Look"


def test_a_chat_that_the_first_release_stored_opens_whole(visit, server):
    page = visit()
    stored = (Path(__file__).parent / "stored-0.1.json").read_text()
    page.run(f"localStorage.clear(); Object.assign(localStorage, {stored}); 0")
    page.open(server.url)
    settle(page, 2)
    (chat,) = [json.loads(item) for key, item in json.loads(stored).items() if ".chat." in key]
    first, _, _, _, edited, reply = chat["messages"]
    assert page.text(".bubble") == edited["content"] and page.text(".versions").count("2/2") == 1
    assert page.text(".title") == first["content"]
    n_tokens = sum(reply["timings"][name] for name in ["cache_n", "prompt_n", "predicted_n"])
    page.wait(f"$('#context-text').innerText.startsWith('{n_tokens} of ')")
    say(page, "More")
    kept = page.run(f"JSON.parse(localStorage['lockstep.chat.{chat['id']}']).messages")
    assert kept[:6] == chat["messages"] and len(kept) == 8


def test_code_is_highlighted_and_keeps_its_text(visit):
    code = f'int main() {{ /* if\n\nelse */ return puts("if \\" {HTML[-18:]}") + 0x1F; }}'
    text = f"```C\n{code}\n```\n\n```constructor\nif 1\n```"
    page = visit(exchange(text, marks=[[6, 11, "mtp"]]), colour=True)
    spans = page.run("$$('pre > code > span:not(.drafted)').map(s => [s.className, s.textContent])")
    assert [span for span in spans if span[1]] == [
        *[["keyword", "int"], ["name", "main"], ["comment", "/* if"], ["comment", "else */"]],
        *[["keyword", "return"], ["name", "puts"], ["string", f'"if \\" {HTML[-18:]}"']],
        ["number", "0x1F"],
    ]
    assert page.run("$$('pre').map((pre) => pre.textContent)") == [code, "if 1"]
    assert page.run("$$('pre .drafted').map((span) => span.textContent).join('')") == "nt ma"
    assert page.run("""import("./highlight.js").then(({highlight}) =>
        ["c", "js", "py", "sh", "json", "yaml", "html", "css"].flatMap((language) =>
            ["/*", "'\\\\", '"', "a", " ", "${", "<!--", "1."].map((part) =>
                highlight(part.repeat(30000), language))).length)""")


@wide
def test_export_holds_the_messages_and_their_files(visit, tmp_path):
    page = visit(exchange("Cut off in\n```py\ncode", reasoning="Hm.\nYes."), system="Be brief.")
    pretend_to_see(page)
    picture = saved(word("HELLO", (400, 200), ground="gold"))
    hand_over(page, "drop", "a [1].png", picture)
    hand_over(page, "drop", "notes.md", b"```\nfenced\n```\n")
    say(page, "Look")
    page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))

    def export(choice, pattern):
        use(page, choice)
        return wait_for(lambda: "".join(f.read_text() for f in tmp_path.glob(pattern)), "a file")

    assert (
        json.loads(export("JSON", "*.json"))["messages"][:-1]
        == json.loads(page.run("sent"))["messages"]
    )
    page.tab_to("Message")
    assert export("Markdown", "*.md").startswith(
        f"## System\n\n```\nBe brief.\n```\n\n## You\n\n```\n{HTML}\n```\n\n## Model\n\n"
        "> Hm.\n> Yes.\n\nCut off in\n```py\ncode\n```\n\n## You\n\n"
        f"![a \\[1\\].png]({data_url(picture)})\n\nFile: notes.md\n\n````\n```\nfenced\n```\n````\n"
    )
    hand_over(page, "paste", "image.png", picture)
    hand_over(page, "paste", "a very long name " * 9, b"text")
    page.wait("$$('#waiting li').length === 2 && $$('main img').every((image) => image.complete)")
    (BUILD / "screenshots").mkdir(exist_ok=True)
    for width, scheme in (1100, "light"), (360, "dark"):
        page.show_as(width, 900, scheme)
        assert page.run(f"[...$$('html, #scroller')].every(e => e.scrollWidth <= {width})")
        page.screenshot(BUILD / "screenshots" / f"files-{width}-{scheme}.png")
