// attachments.js: the files that wait for the next message, and how files look in a message.
import { button, byId, el, notify } from "./dom.js";
import { blobOf, deleteFile, readFile } from "./files.js";

const addresses = new Map(); // of images, by id

let waiting = [];
let reading = Promise.resolve();
let nReading = 0;
let seesImages = true; // until the server has answered

export function setSeesImages(sees) {
  seesImages = sees;
}

function fileView(file, ...controls) {
  const name = el("span", { class: "name" }, file.name);
  const view = el("li", { title: file.name, class: file.isImage && "picture" }, name, controls);
  const show = () => {
    const picture = el("img", { alt: file.name, src: addresses.get(file.id) });
    picture.addEventListener("error", () => {
      view.className = "";
      picture.replaceWith(name);
    });
    name.replaceWith(picture);
  };
  if (addresses.has(file.id)) {
    show();
    return view;
  }
  blobOf(file).then((blob) => {
    if (!blob) {
      name.append(" (lost by the browser)");
      view.className = "failure";
    } else if (file.isImage) {
      addresses.set(file.id, addresses.get(file.id) || URL.createObjectURL(blob));
      show();
    }
  });
  return view;
}

export const filesView = (files = []) =>
  files.length > 0 && el("ul", { class: "files" }, files.map((file) => fileView(file)));

// The files stay stored, since the message's earlier version has them.
export const removableFilesView = (files, remove) => files.length > 0
  && el("ul", { class: "files" }, files.map((file) => fileView(file, button("×", (event) => {
    event.target.closest("li").remove();
    remove(file);
  }, { "aria-label": `Remove ${file.name}` }))));

function drawWaiting() {
  byId("waiting").replaceChildren(...waiting.map((file) => fileView(file, button("×", () => {
    waiting = waiting.filter((other) => other !== file);
    deleteFile(file);
    drawWaiting();
    byId("prompt").focus();
  }, { "aria-label": `Remove ${file.name}` }))));
}

// What to tell the user of it, or nothing.
async function attachOne(given) {
  let remark = "";
  try {
    const file = await readFile(given, (text) => {
      remark = text;
    });
    if (file.isImage && !seesImages) {
      deleteFile(file);
      throw new Error("is an image, and this model takes only text");
    }
    waiting.push(file);
  } catch (error) {
    remark = error.message;
  }
  return remark && `“${given.name}” ${remark}.`;
}

function attach(list) {
  const files = [...list];
  nReading++;
  byId("prompt").focus();
  reading = reading.then(async () => {
    const remarks = [];
    for (const file of files) {
      remarks.push(await attachOne(file));
    }
    nReading--;
    notify("files", remarks.filter(Boolean).join(" "));
    drawWaiting();
  });
}

// A promise if files are still being read, which a message must wait for.
export const whileReading = () => nReading > 0 && reading;
export const waitingFiles = () => waiting;

export function clearWaiting() {
  waiting = [];
  notify("files", "");
  drawWaiting();
}

export function startAttachments() {
  const picker = byId("picker");
  byId("attach").addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    attach(picker.files);
    picker.value = "";
  });
  document.addEventListener("paste", (event) => {
    const data = event.clipboardData;
    // Office programs put a picture of the selection beside its text.
    const isText = data.getData("text/html") && data.getData("text/plain");
    if (data.files.length > 0 && !isText && !byId("chat").hidden) {
      event.preventDefault();
      attach(data.files);
    }
  });
  for (const type of ["dragover", "drop"]) {
    document.addEventListener(type, (event) => {
      if (event.dataTransfer.types.includes("Files")) {
        event.preventDefault(); // or the browser would leave the page for the file
        if (type === "drop") {
          if (byId("chat").hidden) {
            window.location.hash = "#chat";
          }
          attach(event.dataTransfer.files);
        }
      }
    });
  }
}
