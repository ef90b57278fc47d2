// files.js: attached images and text files. A message holds only {id, name, isImage} for each. The
// bytes are in IndexedDB, so that they cannot fill the local storage that holds the conversations.
import { notify } from "./dom.js";

const MAX_MIB = 32; // the server's, for an image
const STORE = "files";
const IMAGE_TYPES = [
  [/^.PNG\r\n/, "image/png"],
  [/^ÿØÿ/, "image/jpeg"],
  [/^RIFF[^]{4}WEBP/, "image/webp"],
  [/^GIF8[79]a/, "image/gif"],
];

const blobs = new Map(); // by id: those that this tab has used
let database = null;

function openDatabase() {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("lockstep");
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
}

async function transact(mode, act) {
  database = database || openDatabase();
  const transaction = (await database).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export async function saveFile({ id, name }) {
  try {
    if (blobs.has(id)) {
      await transact("readwrite", (store) => store.put(blobs.get(id), id));
    }
  } catch (error) {
    notify("files", `The browser would not save “${name}”, which lasts until this tab closes. `
      + "Deleting old conversations may make room.");
  }
}

export function deleteFile({ id }) {
  blobs.delete(id);
  transact("readwrite", (store) => store.delete(id)).catch(() => {});
}

// Undefined if the browser has lost it.
export async function blobOf({ id }) {
  const blob = blobs.get(id)
    || await transact("readonly", (store) => store.get(id)).catch(() => undefined);
  if (blob) {
    blobs.set(id, blob);
  }
  return blob;
}

export const dataUrl = (blob) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result);
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(blob);
});

// Reading what the user gives

// As a PNG, if it is in a format that the browser reads and the server does not.
async function convertImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) {
    return null;
  }
  const { width, height } = bitmap;
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

function decodeText(bytes, start, warn) {
  const encoding = { "ÿþ": "utf-16le", "þÿ": "utf-16be" }[start.slice(0, 2)] || "utf-8";
  try {
    const text = new TextDecoder(encoding).decode(bytes);
    // A log may end inside a character, if others show that it is not Windows-1252.
    const stream = /[\u0080-\uffff]/.test(text.slice(0, -1));
    new TextDecoder(encoding, { fatal: true }).decode(bytes, { stream });
    return text;
  } catch (error) {
    warn("is not UTF-8, so it was read as Windows-1252");
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

// The bytes are copied, since the file on disk may change. Names and types are not trusted.
async function toBlob(file, warn) {
  if (file.size > MAX_MIB * 2 ** 20) {
    throw new Error(`is larger than ${MAX_MIB} MiB`);
  }
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error("cannot be read, or is a folder");
  });
  const start = String.fromCharCode(...new Uint8Array(bytes.slice(0, 12)));
  const [, type] = IMAGE_TYPES.find(([signature]) => signature.test(start)) || [];
  const image = type ? new Blob([bytes], { type }) : await convertImage(file);
  if (image) {
    return image;
  }
  if (start.startsWith("%PDF-")) {
    throw new Error("is a PDF. Attach its pages as images, or its text");
  }
  const text = decodeText(bytes, start, warn);
  if (text.includes("\0")) {
    throw new Error("is neither text nor a PNG, JPEG, WebP or GIF image");
  }
  return new Blob([text.replace(/\r\n/g, "\n")], { type: "text/plain" });
}

// An error's message, and what `warn` is told, go on from the file's name.
export async function readFile(file, warn) {
  const blob = await toBlob(file, warn);
  const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  blobs.set(id, blob);
  return { id, name: file.name, isImage: blob.type !== "text/plain" };
}

// A user's message as Chat Completions takes it.
export async function contentOf({ content, files = [] }) {
  const parts = await Promise.all(files.map(async (file) => {
    const blob = await blobOf(file);
    if (blob && file.isImage) {
      return { type: "image_url", image_url: { url: await dataUrl(blob) } };
    }
    const text = blob ? await blob.text() : "[The browser has lost this file. Tell the user so.]";
    return { type: "text", text: `File: ${file.name}\n${text}` };
  }));
  return parts.length > 0 ? parts.concat(content ? { type: "text", text: content } : []) : content;
}
