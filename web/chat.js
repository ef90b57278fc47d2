// chat.js: the conversation on show, the list of the others, and the reply that is on its way.
import * as api from "./api.js";
import * as attachments from "./attachments.js";
import { button, byId, copyButton, el } from "./dom.js";
import { exportChat } from "./export.js";
import { saveFile } from "./files.js";
import { showUse } from "./meter.js";
import { addChunk, emptyReply, replyView } from "./reply.js";
import { requestFor } from "./settings.js";
import { Conversation, changeSettings, settings } from "./store.js";

const DRAW_PERIOD_MS = 40;
const prompt = byId("prompt");
const scroller = byId("scroller");

let shown = new Conversation();
let editing = null; // a user's message
let running = null; // {conversation, reply, aborter, draw}

const hasKeyboard = () => !window.matchMedia("(pointer: coarse)").matches;

// On a phone, the keyboard would cover the reply.
function focusPrompt() {
  if (hasKeyboard()) {
    prompt.focus();
  }
}

function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

// Follows the end of the conversation, unless the reader has scrolled away from it.
function following(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (wasAtEnd) {
    scrollToEnd();
  }
}

async function stream(conversation, path, reply) {
  const mine = { conversation, reply, aborter: new AbortController(), draw() {} };
  let timer = 0;
  const drawSoon = () => {
    timer = timer || setTimeout(() => {
      timer = 0;
      following(() => mine.draw(true));
      showUse(shown.path());
    }, DRAW_PERIOD_MS);
  };
  running = mine;
  draw();
  scrollToEnd();
  try {
    await api.chat(await requestFor(path), mine.aborter.signal, (chunk) => {
      addChunk(reply, chunk);
      drawSoon();
    }, (dropped) => Object.assign(reply, { dropped }));
  } catch (error) {
    const isStopped = mine.aborter.signal.aborted;
    Object.assign(reply, isStopped ? { finish: "stopped" } : { error: error.message });
  }
  clearTimeout(timer);
  running = null;
}

// Asks for a reply to the message at this index.
async function answer(parent) {
  const conversation = shown;
  conversation.leaf = parent;
  const path = conversation.path();
  const reply = conversation.add(parent, emptyReply());
  conversation.save();
  byId("spoken").textContent = "";
  focusPrompt();
  await stream(conversation, path, reply);
  conversation.save();
  byId("spoken").textContent = reply.content;
  following(draw);
}

function say(parent, content, files = []) {
  if (running || (!content.trim() && files.length === 0)) {
    return false;
  }
  editing = null;
  shown.add(parent, { role: "user", content, files: files.length > 0 ? files : undefined });
  answer(shown.leaf);
  return true;
}

function sendsOnEnter(event) {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && hasKeyboard()) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
}

function edit(message) {
  editing = message;
  draw();
  (document.querySelector(".editor textarea") || prompt).focus();
}

function editor(message) {
  const text = el("textarea", { "aria-label": "Edited message", rows: 3, onkeydown: sendsOnEnter });
  text.value = message.content;
  let files = message.files || [];
  const list = attachments.removableFilesView(files, (removed) => {
    files = files.filter((file) => file !== removed);
    text.focus();
  });
  const onsubmit = (event) => {
    event.preventDefault();
    say(message.parent, text.value, files);
  };
  return el("form", { class: "editor", onsubmit }, list, text, el("div", { class: "buttons" },
    button("Cancel", () => edit(null), { class: false }),
    el("button", { type: "submit", class: "primary" }, "Send")));
}

function versions(message, place) {
  const all = shown.childrenOf(message.parent);
  const index = all.indexOf(message);
  const turn = (step, sign, name) => button(sign, () => {
    shown.turnTo(all[(index + step + all.length) % all.length]);
    shown.save();
    draw();
    byId("messages").children[place].querySelector(`[aria-label="${name}"]`).focus();
  }, { "aria-label": name });
  return all.length > 1 && el("span", { class: "versions" },
    turn(-1, "‹", "Previous version"), `${index + 1}/${all.length}`, turn(1, "›", "Next version"));
}

function messageView(message, place) {
  const actions = (...own) => !running
    && el("div", { class: "actions" }, copyButton(message.content), own, versions(message, place));
  if (message.role === "user") {
    const bubble = message.content && el("div", { class: "bubble" }, message.content);
    return el("article", { class: "user", "aria-label": "You" },
      message === editing
        ? editor(message)
        : [attachments.filesView(message.files), bubble,
          actions(button("Edit", () => edit(message)))]);
  }
  const view = replyView(message);
  const isRunning = running !== null && running.reply === message;
  if (isRunning) {
    running.draw = view.draw;
  }
  view.draw(isRunning);
  return el("article", { class: "assistant", "aria-label": "Model", "aria-busy": isRunning },
    view.element, actions(button("Regenerate", () => answer(message.parent))));
}

function unfoldList(isOpen) {
  byId("toggle-list").setAttribute("aria-expanded", isOpen);
  byId("sidebar").classList.toggle("unfolded", isOpen);
}

function open(conversation) {
  const isRunning = running && running.conversation.id === conversation.id;
  shown = isRunning ? running.conversation : conversation;
  editing = null;
  changeSettings({ shown: shown.id });
  unfoldList(false);
  draw();
  scrollToEnd();
  focusPrompt();
}

function listItem(conversation) {
  const { id, title } = conversation;
  const remove = () => {
    if (window.confirm(`Delete “${title}”?`)) {
      conversation.remove();
      open(id === shown.id ? new Conversation() : shown);
    }
  };
  const isRunning = running !== null && running.conversation.id === id;
  return el("li", { "aria-current": id === shown.id && "true" },
    button(title, () => open(conversation), { class: "quiet title" }),
    !isRunning && button("×", remove, { "aria-label": `Delete ${title}`, class: "quiet delete" }));
}

function drawList() {
  byId("conversations").replaceChildren(...Conversation.all().map(listItem));
}

function draw() {
  const path = shown.path();
  const list = byId("messages");
  const focused = document.activeElement;
  const unfolded = [...list.querySelectorAll("details")].map((details) => details.open);
  byId("welcome").hidden = path.length > 0;
  list.replaceChildren(...path.map(messageView));
  list.querySelectorAll("details").forEach((details, index) => {
    details.open = Boolean(unfolded[index]);
  });
  byId("export").hidden = path.length === 0;
  showUse(path);
  byId("send").textContent = running ? "Stop" : "Send";
  drawList();
  if (!focused.isConnected) {
    focusPrompt();
  }
}

// Another tab may have added to this conversation, which saving our copy would undo.
function takeChanges() {
  const saved = Conversation.all().find(({ id }) => id === shown.id);
  if (saved && saved.changed > shown.changed && !running && !editing) {
    shown = saved;
    following(draw);
  } else {
    drawList();
  }
}

function fitPrompt() {
  prompt.style.height = "auto";
  prompt.style.height = prompt.value ? `${prompt.scrollHeight}px` : "";
}

function send() {
  const reading = attachments.whileReading();
  const files = attachments.waitingFiles();
  if (reading) {
    reading.then(send);
  } else if (say(shown.leaf, prompt.value, files)) {
    attachments.clearWaiting();
    files.forEach(saveFile);
    changeSettings({ shown: shown.id });
    prompt.value = "";
    fitPrompt();
  }
}

function listenToComposer() {
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (running && event.submitter) {
      running.aborter.abort();
    } else {
      send();
    }
  });
  prompt.addEventListener("input", fitPrompt);
  prompt.addEventListener("keydown", sendsOnEnter);
  prompt.addEventListener("keydown", (event) => {
    if (event.key === "ArrowUp" && !prompt.value && !running) {
      event.preventDefault();
      edit(shown.path().filter((message) => message.role === "user").pop());
    }
  });
  byId("colour").checked = Boolean(settings.colour);
  byId("colour").addEventListener("change", ({ target }) => {
    changeSettings({ colour: target.checked });
    following(draw);
  });
}

export function startChat() {
  listenToComposer();
  attachments.startAttachments();
  for (const choice of byId("export").querySelectorAll("button")) {
    choice.addEventListener("click", () => exportChat(shown, choice.value));
  }
  document.addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && !document.querySelector("dialog[open]") && running) {
      running.aborter.abort();
    } else if (key === "Escape" && editing) {
      edit(null);
    }
  });
  byId("new-chat").addEventListener("click", () => open(new Conversation()));
  byId("toggle-list").addEventListener("click", () =>
    unfoldList(!byId("sidebar").classList.contains("unfolded")));
  window.addEventListener("storage", takeChanges);
  window.addEventListener("pagehide", () => running && running.conversation.save());
  open(Conversation.all().find(({ id }) => id === settings.shown) || shown);
}
