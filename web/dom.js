// dom.js: builds elements and formats numbers. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

// An attribute that starts with "on" is a listener, and one that is false is left out. Children
// that are false or empty are left out too.
function fill(element, attributes, children) {
  for (const [name, setting] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), setting);
    } else if (name === "style") {
      Object.assign(element.style, setting);
    } else if (setting !== false) {
      element.setAttribute(name, setting);
    }
  }
  for (const child of children.flat().filter(Boolean)) {
    element.append(child);
  }
  return element;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replaces only the children that differ, so that a selection or the focus in the others stays.
export function update(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(child);
    } else if (!old.isEqualNode(child)) {
      old.replaceWith(child);
    }
  });
  while (parent.childNodes.length > wanted.length) {
    parent.lastChild.remove();
  }
}

export const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", class: "quiet", onclick, ...attributes }, label);

// The clipboard's own interface is missing on plain HTTP, but for localhost.
async function copy(text) {
  if (navigator.clipboard) {
    return navigator.clipboard.writeText(text);
  }
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put, { once: true });
  document.execCommand("copy");
}

export const copyButton = (text) => button("Copy", async ({ target }) => {
  target.textContent = await copy(text).then(() => "Copied", () => "Not copied");
  setTimeout(() => target.replaceChildren("Copy"), 1500);
});

// One line above the page, for each `topic` that has a text.
const notices = new Map();
export function notify(topic, text) {
  notices.set(topic, text);
  const line = [...notices.values()].filter(Boolean).join(" ");
  if (byId("notice").textContent !== line) {
    byId("notice").textContent = line;
  }
  byId("notice").hidden = !line;
}

export const count = (n) => Math.round(n).toLocaleString("en-US");
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const rate = (n) => (n < 100 ? n.toFixed(1) : count(n));
export const percent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–");

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = n < 1 ? 0 : Math.min(Math.floor(Math.log2(n) / 10), units.length - 1);
  const amount = n / 1024 ** power;
  return `${power > 0 ? rate(amount) : amount} ${units[power]}`;
}

// A drafter's class, which gives it the same colour wherever it appears.
export function drafterClass(name) {
  if (name === "grammar") {
    return "by-grammar";
  }
  return /suffix|ngram/.test(name) ? "by-lookup" : "by-network";
}
