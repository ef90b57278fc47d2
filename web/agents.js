// agents.js: the view with each coding agent's command, which the server writes.
import { get } from "./api.js";
import { byId, copyButton, el } from "./dom.js";

const commandBox = (title, command) => el("div", { class: "code" },
  el("header", {}, el("span", {}, title), copyButton(command)),
  el("pre", { tabindex: 0 }, el("code", {}, command)));

export async function refreshAgents() {
  if (byId("agents").hidden) {
    return;
  }
  const { origin, pathname } = new URL(".", window.location.href);
  const url = encodeURIComponent(origin + pathname.slice(0, -1));
  const boxes = await get(`agents?url=${url}`).then(
    ({ agents }) => agents.map(({ title, command }) => commandBox(title, command)),
    (error) => [el("p", { class: "failure" }, error.message)]);
  byId("commands").replaceChildren(...boxes);
}
