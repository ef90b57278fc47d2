// export.js: the messages on show as one file, with their attachments in it.
import { el } from "./dom.js";
import { blobOf, dataUrl } from "./files.js";
import { messagesFor } from "./settings.js";
import { settings } from "./store.js";

const KEEP_MS = 60000; // for the download to begin

// What a user wrote is not Markdown, so it goes in a fence that nothing in it can close.
function fenced(text) {
  const longest = (text.match(/`+/g) || []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}

// A reply that was cut off in code would take the rest of the file for code.
function withFenceClosed(text) {
  let open = "";
  for (const [, fence, rest] of text.matchAll(/^ {0,3}(`{3,}|~{3,})(.*)/gm)) {
    open = !open ? fence : fence.startsWith(open) && !rest.trim() ? "" : open;
  }
  return open ? `${text}\n${open}` : text;
}

const escaped = (text) => text.replace(/\s+/g, " ").replace(/[\\`*_[\]<>&~]/g, "\\$&");

async function fileAsMarkdown(file) {
  const blob = await blobOf(file);
  if (blob && file.isImage) {
    return `![${escaped(file.name)}](${await dataUrl(blob)})`;
  }
  return `File: ${escaped(file.name)}\n\n${blob ? fenced(await blob.text()) : "(lost)"}`;
}

async function messageAsMarkdown({ role, content, reasoning = "", files = [] }) {
  if (role === "user") {
    return ["## You", ...await Promise.all(files.map(fileAsMarkdown)), content && fenced(content)];
  }
  return ["## Model", reasoning.trim().replace(/^(?=[^])/gm, "> "), withFenceClosed(content)];
}

async function asMarkdown(path) {
  const system = settings.system ? ["## System", fenced(settings.system)] : [];
  const blocks = await Promise.all(path.map(messageAsMarkdown));
  return [...system, ...blocks.flat()].filter(Boolean).join("\n\n");
}

// `extension` is "md", or "json" for the body of a request to Chat Completions.
export async function exportChat(conversation, extension) {
  const path = conversation.path();
  const text = extension === "md"
    ? await asMarkdown(path)
    : JSON.stringify({ messages: await messagesFor(path) }, null, 2);
  const name = conversation.title.replace(/[^\p{L}\p{N}]+/gu, " ").trim().slice(0, 50) || "chat";
  const href = URL.createObjectURL(new Blob([text, "\n"], { type: "application/octet-stream" }));
  el("a", { href, download: `${name}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
}
