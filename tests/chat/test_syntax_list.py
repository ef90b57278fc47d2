"""The files of src/chat know a syntax only by its descriptor."""

import re

from support.places import ROOT

CHAT = ROOT / "src" / "chat"


def test_only_its_own_file_and_the_list_name_a_syntax():
    listed = re.findall(r"^SYNTAX\((\w+)\)", (CHAT / "syntax" / "list.h").read_text(), re.MULTILINE)
    listed.remove("SYNTAX_GENERIC")  # which stands for none
    texts = {path.name: path.read_text() for path in CHAT.rglob("*.[ch]")}
    assert listed
    for name in listed:
        naming = {file for file, text in texts.items() if re.search(rf"\b{name}\b", text)}
        [own] = naming - {"list.h"}
        assert (CHAT / "syntax" / own).exists()
