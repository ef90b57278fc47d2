// meter.js: how much of the context the conversation fills, by the server's last count.
import { byId, count } from "./dom.js";

const NEARLY_FULL = 0.85;

let contextTokens = 0;
let usedTokens = 0;

function draw() {
  byId("context").hidden = !contextTokens || !usedTokens;
  Object.assign(byId("context-bar"), { max: contextTokens || 1, value: usedTokens });
  byId("context").classList.toggle("full", usedTokens >= contextTokens * NEARLY_FULL);
  byId("context-text").textContent = `${count(usedTokens)} of ${count(contextTokens)} tokens`;
}

export function setContext(tokens) {
  contextTokens = tokens;
  draw();
}

export function showUse(path) {
  const { timings: t, progress } = path.filter((m) => m.timings || m.progress).pop() || {};
  usedTokens = t ? t.cache_n + t.prompt_n + t.predicted_n : 0;
  usedTokens = Math.max(usedTokens, progress ? progress.total : 0);
  draw();
}
