// app.js: starts the page, switches between its views, and keeps in touch with the server.
import { refreshAgents } from "./agents.js";
import { get } from "./api.js";
import { setSeesImages } from "./attachments.js";
import { startChat } from "./chat.js";
import { byId, count } from "./dom.js";
import { refreshLive, startLive } from "./live.js";
import { setContext } from "./meter.js";
import { showDefaults, startSettings } from "./settings.js";

const VIEWS = ["chat", "live", "agents"];
const WELL_PERIOD_MS = 10000;
const UNWELL_PERIOD_MS = 1500;

let timer = 0;
let isWell = false;

function showStatus(state, text) {
  byId("server").dataset.state = state;
  byId("server").title = text;
  if (byId("server").textContent !== text) {
    byId("server").textContent = text;
  }
}

async function introduce() {
  const props = await get("props");
  const { n_ctx: context, params } = props.default_generation_settings;
  showStatus("well", props.model_alias);
  showDefaults(params);
  setContext(context);
  setSeesImages(props.modalities.vision);
  refreshAgents();
  byId("welcome-model").textContent = props.model_alias;
  byId("welcome-facts").textContent =
    `A context of ${count(context)} tokens. Conversations are kept in this browser.`;
}

async function checkServer() {
  try {
    await get("health");
    if (!isWell) {
      await introduce();
    }
    isWell = true;
  } catch (error) {
    isWell = false;
    showStatus("unwell", error.status === 401 ? "Needs an API key" : error.message);
    if (error.status === 401) {
      return; // until the settings change
    }
  }
  clearTimeout(timer);
  timer = setTimeout(checkServer, isWell ? WELL_PERIOD_MS : UNWELL_PERIOD_MS);
}

function showView() {
  const chosen = VIEWS.find((view) => window.location.hash === `#${view}`) || "chat";
  for (const view of VIEWS) {
    byId(view).hidden = view !== chosen;
    byId(`tab-${view}`).setAttribute("aria-current", view === chosen ? "page" : "false");
  }
  refreshLive();
  refreshAgents();
}

byId("welcome-url").textContent = new URL("v1", window.location.href).href;
window.addEventListener("hashchange", showView);
startSettings(() => {
  isWell = false;
  checkServer();
  refreshLive();
});
startLive();
showView();
startChat();
checkServer();
