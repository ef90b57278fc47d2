// settings.js: the two dialogs, and the request that the settings make of a conversation.
import { byId } from "./dom.js";
import { contentOf } from "./files.js";
import { changeSettings, settings } from "./store.js";

const dialog = byId("settings");
const fields = [...dialog.querySelectorAll("[name]")];
const numbers = fields.filter(({ type }) => type === "number");

export async function messagesFor(path) {
  const system = settings.system ? [{ role: "system", content: settings.system }] : [];
  // Strict templates want the roles to alternate, so a reply that failed stays, empty.
  return system.concat(await Promise.all(path.map(async (message) => ({
    role: message.role,
    content: await contentOf(message),
    reasoning_content: message.reasoning || undefined,
  }))));
}

export async function requestFor(path) {
  const request = {
    messages: await messagesFor(path),
    return_progress: true,
    return_drafters: true,
    timings_per_token: true,
  };
  for (const { name } of numbers.filter((input) => settings[input.name])) {
    request[name] = Number(settings[name]);
  }
  if (settings.reasoning) {
    request.chat_template_kwargs = { enable_thinking: settings.reasoning === "on" };
  }
  return request;
}

export function showDefaults(params) {
  for (const input of numbers.filter(({ name }) => name !== "seed" && params[name] >= 0)) {
    input.placeholder = Number(params[input.name].toPrecision(4));
  }
}

function onSave(form, onChange) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const changes = Object.fromEntries(new FormData(form));
    changeSettings({ ...changes, key: changes.key.trim() });
    document.documentElement.dataset.theme = settings.theme || "";
    form.closest("dialog").close();
    onChange();
  });
}

export function startSettings(onChange) {
  const signIn = byId("sign-in");
  let refusedKey = null; // so that a dialog that was closed does not come back with every poll
  document.documentElement.dataset.theme = settings.theme || "";
  for (const form of document.querySelectorAll("dialog form")) {
    onSave(form, () => {
      refusedKey = null;
      onChange();
    });
  }
  byId("cancel-settings").addEventListener("click", () => dialog.close());
  byId("open-settings").addEventListener("click", () => {
    for (const field of fields) {
      field.value = settings[field.name] || "";
    }
    dialog.showModal();
  });
  window.addEventListener("keyneeded", () => {
    if (refusedKey !== settings.key && !document.querySelector("dialog[open]")) {
      refusedKey = settings.key;
      byId("sign-in-hint").textContent = settings.key
        ? "The server refused that key."
        : "Enter one of those given to --api-key. It is kept in this browser.";
      signIn.querySelector("form").reset();
      signIn.showModal();
    }
  });
}
