"""Each byte keeps its origin through the language's operations on strings."""

import pytest
from support.rendering import run_job, text_from

USER = 2
USER_TEXT = {"x": "aé b", "pad": " a\n", "l": ["a", 1], "d": {"k": "v"}, "code": 60}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("<{{ x }}>", ".aé b."),
        ("{{ '<' + x + '>' }}{{ '<' ~ x }}", ".aé b..aé b"),
        ("{{ ('<' + x + '>')[1:3] }}{{ ('<' + x)[::-1] }}{{ ('<' + x)[-1] }}", "aéb éa.b"),
        ("{{ ('< ' + x).split()|join('-') }}", "..aé.b"),
        ("{{ ('<' + x + ' >').rsplit(' ', 1)[0] }}{{ x.partition(' ')[2] }}", ".aé bb"),
        ("{{ x.replace('é', '<') }}{{ '<->'|replace('-', x) }}", "a. b.aé b."),
        ("{{ x.join(['<', '>']) }}", ".aé b."),
        ("{{ (pad + '<' + pad)|trim }}", "a\n. a"),
        ("{{ ('ß' + x)|upper }}{{ ('q ' + x)|title }}", "..AÉ B..Aé B"),
        ("{{ ('<' + pad)|tojson }}", '.. a\\n"'),
        ("{{ d|tojson }}{{ [x]|tojson }}", '{"k".."v"}."aé b".'),
        ("{{ l }}", "['a'..1]"),
        ("{{ '<%5s>' % x }}{{ '<{}>'.format(x) }}{{ x|format }}", "..aé b..aé b.aé b"),
        ("{{ '%c' % code }}{{ '%c' % 60 }}", "<."),
        ("{% set y %}<{{ x }}{% endset %}{{ y * 2 }}", ".aé b.aé b"),
        (
            "{% macro m(v) %}<{{ v }}{{ caller() }}{% endmacro %}{% call m(x) %}>{% endcall %}",
            ".aé b.",
        ),
        ("{% filter upper %}q{{ x }}{% endfilter %}", ".AÉ B"),
        ("{% for k, v in d|dictsort %}{{ k }}={{ v }}{% endfor %}{{ {x: 1}|first }}", "k.vaé b"),
        ("{% for c in '<' + x %}{{ c }}{% endfor %}", ".aé b"),
        ("{{ ('&' + d|tojson)[:3]|e }}", ".....{&#34;"),
        (
            "{{ (pad + 'q')|indent(2) }}{{ x|center(6) }}{{ x|urlencode }}",
            " a\n....aé b.a%C3%A9%20b",
        ),
        ("{{ strftime_now(x) }}{{ x|wordwrap(2) }}", "aé baé.b"),
    ],
)
def test_user_bytes_stay_user_bytes(template, expected):
    assert text_from(run_job(template=template, variables=USER_TEXT), USER) == expected
