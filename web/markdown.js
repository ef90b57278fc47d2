// markdown.js: the Markdown that models write, as elements. HTML in it stays text, and images
// become links, so that a reply can load nothing.
//
// A piece is {text, at}: some of the source, and where it starts. The caller's `paint` turns
// pieces into nodes, and can so colour them by their place.
import { copyButton, el } from "./dom.js";
import { highlight } from "./highlight.js";

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const DIVIDER = /^[ :]*[|-][ |:-]*$/;

// Bounded, so that a line full of marks that never close stays quick.
const INLINE = new RegExp([
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
  /!?\[(?<label>[^\]]{1,300})\]\((?<target>(?:[^\s()]|\([^\s()]{0,99}\)){1,999})\)/,
  /(?<url>https?:\/\/[^\s<>]{0,999}[^\s<>.,;:!?)"'*])/,
  /\*\*(?<strong>[^\s*].{0,999}?|\*[^\s*].{0,999}?)\*\*(?!\*)/,
  /~~(?<del>\S.{0,999}?)~~/,
  /\*(?<em>[^\s*](?:[^*]{0,999}[^\s*])?)\*/,
  /\b_(?<underscored>[^\s_][^_]{0,999})_\b/,
].map((part) => part.source).join("|"), "g");

const slice = ({ text, at }, begin, end) => ({ text: text.slice(begin, end), at: at + begin });
const indentOf = ({ text }) => text.search(/[^ ]|$/);
const isBlank = ({ text }) => text.trim() === "";

function split(piece, separator) {
  let at = piece.at;
  return piece.text.split(separator).map((text) => {
    at += text.length + 1;
    return { text, at: at - text.length - 1 };
  });
}

function link(href, children) {
  return /^(https?:\/\/|mailto:)/i.test(href)
    ? el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children)
    : el("span", {}, children);
}

function span(match, piece, paint, depth) {
  const { escaped, ticks, code, label, target, url, strong, del, em, underscored } = match.groups;
  const inner = (skip, text) => slice(piece, match.index + skip, match.index + skip + text.length);
  const nested = (skip, text) => inline(inner(skip, text), paint, depth + 1);
  if (escaped) {
    return paint(inner(1, escaped));
  }
  if (code) {
    return el("code", {}, paint(inner(ticks.length, code)));
  }
  if (label) {
    return link(target, nested(match[0].indexOf("[") + 1, label));
  }
  if (url) {
    return link(url, paint(inner(0, url)));
  }
  return strong || del
    ? el(strong ? "strong" : "del", {}, nested(2, strong || del))
    : el("em", {}, nested(1, em || underscored));
}

function inline(piece, paint, depth = 0) {
  const nodes = [];
  let done = 0;
  for (const match of depth < MAX_DEPTH ? piece.text.matchAll(INLINE) : []) {
    nodes.push(paint(slice(piece, done, match.index)), span(match, piece, paint, depth));
    done = match.index + match[0].length;
  }
  return [...nodes, paint(slice(piece, done))].flat();
}

// The tokens' places are in the lines' joined text, and one may span several lines.
function codeNodes(lines, tokens, paint) {
  const nodes = [];
  let next = 0;
  let start = 0;
  for (const line of lines) {
    let done = 0;
    nodes.push(line !== lines[0] && "\n");
    for (; next < tokens.length && tokens[next].begin < start + line.text.length; next++) {
      const begin = Math.max(tokens[next].begin - start, 0);
      nodes.push(paint(slice(line, done, begin)));
      done = Math.min(tokens[next].end - start, line.text.length);
      nodes.push(el("span", { class: tokens[next].kind }, paint(slice(line, begin, done))));
      if (tokens[next].end > start + done) {
        break;
      }
    }
    nodes.push(paint(slice(line, done)));
    start += line.text.length + 1;
  }
  return nodes.flat();
}

// Reads blocks from lines. Each method takes the lines of one block and returns its element.
class Blocks {
  constructor(lines, paint, depth) {
    Object.assign(this, { lines, paint, depth, next: 0 });
  }

  takeWhile(belongs) {
    const begin = this.next;
    while (this.next < this.lines.length && belongs(this.lines[this.next])) {
      this.next++;
    }
    return this.lines.slice(begin, this.next);
  }

  nested(lines) {
    return new Blocks(lines, this.paint, this.depth + 1).all();
  }

  code() {
    const [, indent, fence, language] = FENCE.exec(this.lines[this.next++].text);
    const closing = new RegExp(`^\\s{0,${indent.length + 3}}${fence[0]}{${fence.length},}\\s*$`);
    const lines = this.takeWhile(({ text }) => !closing.test(text))
      .map((line) => slice(line, Math.min(indentOf(line), indent.length)));
    this.next++;
    const source = lines.map(({ text }) => text).join("\n");
    return el("div", { class: "code" },
      el("header", {}, el("span", {}, language), copyButton(source)),
      el("pre", {}, el("code", {}, codeNodes(lines, highlight(source, language), this.paint))));
  }

  heading() {
    const line = this.lines[this.next++];
    const [opening, marks] = HEADING.exec(line.text);
    return el(`h${Math.min(marks.length + 1, 6)}`, {},
      inline(slice(line, opening.length), this.paint));
  }

  rule() {
    this.next++;
    return el("hr");
  }

  quote() {
    const lines = this.takeWhile(({ text }) => QUOTE.test(text));
    return el("blockquote", {},
      this.nested(lines.map((line) => slice(line, QUOTE.exec(line.text)[0].length))));
  }

  list() {
    const start = ITEM.exec(this.lines[this.next].text)[1];
    const list = start ? el("ol", { start }) : el("ul");
    while (this.next < this.lines.length) {
      const first = this.lines[this.next];
      const [marker, number] = ITEM.exec(first.text) || [];
      if (!marker || !number !== !start) {
        break;
      }
      this.next++;
      const rest = this.takeWhile((line) => isBlank(line) || indentOf(line) > indentOf(first) + 1)
        .map((line) => slice(line, Math.min(indentOf(line), marker.length)));
      list.append(el("li", {}, this.nested([slice(first, marker.length), ...rest])));
    }
    return list;
  }

  table() {
    const row = (line, tag) => {
      const cells = split(line, /(?<!\\)\|/).filter((cell, index, all) =>
        !isBlank(cell) || (index > 0 && index < all.length - 1));
      return el("tr", {}, cells.map((cell) => el(tag, {}, inline(cell, this.paint))));
    };
    const [head, , ...body] = this.takeWhile(({ text }) => text.includes("|"));
    return el("div", { class: "table" },
      el("table", {}, row(head, "th"), body.map((line) => row(line, "td"))));
  }

  paragraph() {
    const lines = this.takeWhile((line) => !isBlank(line) && this.kind() === this.paragraph);
    return el("p", {},
      lines.flatMap((line, index) => [index > 0 && el("br"), ...inline(line, this.paint)]));
  }

  kind() {
    const { text } = this.lines[this.next];
    const below = (this.lines[this.next + 1] || { text: "" }).text;
    if (text.includes("|") && below.includes("|") && below.includes("-") && DIVIDER.test(below)) {
      return this.table;
    }
    const kinds = [[FENCE, this.code], [HEADING, this.heading], [RULE, this.rule]];
    if (this.depth < MAX_DEPTH) {
      kinds.push([QUOTE, this.quote], [ITEM, this.list]);
    }
    const found = kinds.find(([opening]) => opening.test(text));
    return found ? found[1] : this.paragraph;
  }

  all() {
    const blocks = [];
    for (this.takeWhile(isBlank); this.next < this.lines.length; this.takeWhile(isBlank)) {
      blocks.push(this.kind().call(this));
    }
    return blocks;
  }
}

export function markdown(text, paint = (piece) => [piece.text]) {
  return new Blocks(split({ text, at: 0 }, "\n"), paint, 0).all();
}
