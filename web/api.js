// api.js: calls to the server. Addresses are relative, so the page works under any prefix.
import { settings } from "./store.js";

// A failure has the server's message, and its `status` if it answered.
async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (settings.key) {
    headers["X-Api-Key"] = settings.key; // a proxy may want Authorization for itself
  }
  let response;
  try {
    response = await fetch(path, { headers, ...options });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server does not answer.");
  }
  if (response.status === 401) {
    window.dispatchEvent(new Event("keyneeded"));
  }
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    const message = (body.error && body.error.message) || `HTTP status ${response.status}`;
    throw Object.assign(new Error(message), { status: response.status });
  }
  return response;
}

export const get = async (path) => (await call(path)).json();

// Gives each chunk of a streamed chat completion to `take`, and what the model does not get to
// `takeLosses`.
export async function chat(request, signal, take, takeLosses) {
  const body = JSON.stringify({ ...request, stream: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  takeLosses(response.headers.get("Lockstep-Dropped") || undefined);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") {
        return;
      }
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) {
        throw new Error(chunk.error.message);
      }
      take(chunk);
    }
  }
  throw new Error("The connection broke off.");
}
