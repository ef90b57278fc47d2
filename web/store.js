// store.js: settings and conversations, in the browser's local storage. Each conversation is an
// item of its own, so that two tabs do not overwrite each other's.
import { notify } from "./dom.js";
import { deleteFile } from "./files.js";

const SETTINGS = "lockstep.settings";
const CHAT = "lockstep.chat.";

function read(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch (error) {
    return null;
  }
}

function write(key, item) {
  try {
    if (item) {
      localStorage.setItem(key, JSON.stringify(item));
    } else {
      localStorage.removeItem(key);
    }
    notify("store", "");
  } catch (error) {
    notify("store", "The browser would not save this. Deleting old conversations may make room.");
  }
}

export const settings = { ...read(SETTINGS) };

export function changeSettings(changes) {
  write(SETTINGS, Object.assign(settings, read(SETTINGS), changes));
}

// Messages form a tree, so that an edit or a new reply keeps the old one. Each names its parent
// by index, or -1, and `leaf` is the end of the path that is shown.
export class Conversation {
  constructor(saved) {
    const id = Date.now().toString(36) + Math.random().toString(36).slice(2, 8);
    Object.assign(this, { id, changed: 0, messages: [], leaf: -1 }, saved);
  }

  // The latest first.
  static all() {
    let keys = [];
    try {
      keys = Object.keys(localStorage).filter((key) => key.startsWith(CHAT));
    } catch (error) {
      notify("store", "This browser keeps no conversations.");
    }
    return keys.map(read)
      .filter((saved) => saved && Array.isArray(saved.messages) && saved.messages.length > 0)
      .map((saved) => new Conversation(saved))
      .sort((a, b) => b.changed - a.changed);
  }

  get title() {
    const { content, files = [] } = this.path()[0];
    return (content.trim() || files.map(({ name }) => name).join(", ")).slice(0, 80);
  }

  path() {
    const path = [];
    for (let at = this.leaf; at >= 0; at = this.messages[at].parent) {
      path.unshift(this.messages[at]);
    }
    return path;
  }

  add(parent, fields) {
    const message = { parent, ...fields };
    this.leaf = this.messages.push(message) - 1;
    return message;
  }

  childrenOf(parent) {
    return this.messages.filter((message) => message.parent === parent);
  }

  // Shows this message, and the latest of what followed it.
  turnTo(message) {
    for (let next = message; next; next = this.childrenOf(this.leaf).pop()) {
      this.leaf = this.messages.indexOf(next);
    }
  }

  save() {
    this.changed = Date.now();
    write(CHAT + this.id, this);
  }

  remove() {
    write(CHAT + this.id, null);
    this.messages.flatMap(({ files = [] }) => files).forEach(deleteFile);
  }
}
