// highlight.js: finds comments, strings, numbers and keywords in the usual languages. Each pattern
// either matches to the text's end or is bounded, so that the time is linear.

const MAX_CHARACTERS = 50000; // of a block, which is highlighted anew as it streams

const SLASHES = /\/\/.*|\/\*[^]*?(?:\*\/|(?![^]))/;
const HASH = /(?<![^\s;])#.*/;
const DOUBLE = /"(?:\\[^]|[^"\\\n])*"?/;
const SINGLE = /'(?:\\.|[^'\\\n]){0,999}'/;
const CHARACTER = /'(?:\\.[^'\n]{0,9}|[^'\\\n])'/;
const TICKS = /`(?:\\[^]|[^`\\])*`?/;
const TRIPLE = /"""[^]*?(?:"""|(?![^]))|'''[^]*?(?:'''|(?![^]))/;
const NUMBER = /\b\d(?:\w|\.\d)*/;
const CALL = /\b[A-Za-z_]\w{0,99}(?=!?\()/;

const any = (...patterns) => new RegExp(patterns.map(({ source }) => source).join("|"));
const words = (list) => new RegExp(`\\b(?:${list.trim().split(/\s+/).join("|")})\\b`);
const USUAL = "if else for while break continue return true false";

const code = (comment, string, keywords) =>
  ({ comment, string, keyword: words(`${USUAL} ${keywords}`), name: CALL, number: NUMBER });

const C_WORDS = `auto bool case catch char class const constexpr default delete do double enum
  extern float goto inline int long namespace new NULL nullptr private protected public short
  signed sizeof static struct switch template this throw try typedef typename union unsigned using
  virtual void volatile`;

// The kinds of each language are tried in their order.
const LANGUAGES = {
  "c h cpp c++ cc hpp cuda objc": {
    ...code(SLASHES, any(DOUBLE, CHARACTER), C_WORDS),
    keyword: any(words(`${USUAL} ${C_WORDS}`), /^#\s{0,9}\w+/),
  },
  "java kotlin kt cs csharp c# swift scala dart php": code(SLASHES, any(TRIPLE, DOUBLE, SINGLE),
    `${C_WORDS} abstract async await boolean extends final finally foreach fun func function
    implements import in interface let nil null override package record super throws val var when`),
  "js javascript jsx mjs ts typescript tsx": code(SLASHES, any(DOUBLE, SINGLE, TICKS),
    `as async await case catch class const default delete do enum export extends finally from
    function import in instanceof interface let new null of static switch this throw try type
    typeof undefined var void yield`),
  "rust rs": code(SLASHES, any(DOUBLE, CHARACTER), `as async await const crate dyn enum fn impl in
    let loop match mod move mut pub ref self Self static struct trait type unsafe use where`),
  "go golang": code(SLASHES, any(DOUBLE, CHARACTER, TICKS), `case chan const default defer func go
    import interface map nil package range select struct switch type var`),
  "python py python3": code(/#.*/, any(TRIPLE, DOUBLE, SINGLE), `and as assert async await class
    def del elif except False finally from global import in is lambda None nonlocal not or pass
    raise True try with yield`),
  "ruby rb": code(HASH, any(DOUBLE, SINGLE), `begin case class def do elsif end ensure module nil
    require rescue self then unless until when yield`),
  "sh bash zsh shell console fish powershell dockerfile makefile": {
    ...code(HASH, any(DOUBLE, SINGLE), "case do done elif esac export fi function in local then"),
    name: /\$(?:\w+|\{[^}\n]{0,99}\})/,
  },
  sql: code(any(/--.*/, SLASHES), any(DOUBLE, SINGLE), `alter and as by create delete desc
    distinct drop from group having in index inner insert into is join key left limit not null on
    or order primary select set table union update values where with`
    .replace(/\w+/g, (word) => `${word} ${word.toUpperCase()}`)),
  "json jsonc jsonl": {
    comment: SLASHES, name: /"(?:\\.|[^"\\\n]){0,199}"(?=\s{0,9}:)/, string: DOUBLE,
    keyword: words("true false null"), number: NUMBER,
  },
  "yaml yml toml ini": {
    comment: HASH, string: any(DOUBLE, SINGLE), keyword: any(/^\[.*/, words("true false null")),
    name: /(?<=^[ -]{0,99})\w[\w.-]{0,99}(?= ?(?:=|:\s))/, number: NUMBER,
  },
  "html xml svg vue": {
    comment: /<!--[^]*?(?:-->|(?![^]))/, keyword: /(?<=<\/?)[A-Za-z][\w:-]*/,
    name: /(?<=\s)[\w:-]{1,99}(?==["'])/, string: any(/(?<==)"[^"]*"?/, /(?<==)'[^']*'?/),
  },
  "css scss": {
    comment: /\/\*[^]*?(?:\*\/|(?![^]))/, string: any(DOUBLE, SINGLE), keyword: /@[\w-]+/,
    name: /(?<![\w-])[\w-]{1,99}(?=: )/, number: any(/#[\da-fA-F]{3,8}\b/, NUMBER),
  },
  "diff patch": { comment: /^(?:@@|diff |--- |\+\+\+ ).*/, added: /^\+.*/, removed: /^-.*/ },
};

const PATTERNS = new Map(Object.entries(LANGUAGES).flatMap(([names, kinds]) => {
  const groups = Object.entries(kinds).map(([kind, { source }]) => `(?<${kind}>${source})`);
  const pattern = new RegExp(groups.join("|"), "gm");
  return names.split(" ").map((name) => [name, pattern]);
}));

// A list of {begin, end, kind}, in order. It is empty for an unknown language.
export function highlight(text, language) {
  const pattern = PATTERNS.get(language.toLowerCase());
  return Array.from(pattern ? text.slice(0, MAX_CHARACTERS).matchAll(pattern) : [], (match) => ({
    begin: match.index,
    end: match.index + match[0].length,
    kind: Object.keys(match.groups).find((kind) => match.groups[kind]),
  }));
}
