// Switches between the views, and keeps them told of the server.

import { get } from "./api.js";
import { chat } from "./chat.js";
import { byId } from "./dom.js";
import { pictures } from "./pictures.js";
import { openSettings, settings, startSettings } from "./settings.js";
import { showNoStatus, showStatus } from "./status.js";

const POLL_MILLISECONDS = 1000;
const views = { chat, pictures };
let offered = null;
let keyRefused = false;

function showView() {
  const current = location.hash === "#pictures" ? "pictures" : "chat";
  for (const name of Object.keys(views)) {
    byId(`${name}-view`).hidden = name !== current;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === current ? "page" : null;
  }
  views[current].focus();
}

async function offerModels(status) {
  const ready = status.models.filter((model) => model.state === "ready").map((model) => model.id);
  if (offered === JSON.stringify(ready)) return;
  const models = (await get("v1/models")).data.filter((model) => ready.includes(model.id));
  for (const view of Object.values(views)) view.setModels(models);
  if (!location.hash && !chat.model && pictures.model) location.replace("#pictures");
  offered = JSON.stringify(ready);
}

async function poll() {
  try {
    const status = await get("status");
    showStatus(status);
    await offerModels(status);
  } catch (error) {
    keyRefused = error.status === 401;
    showNoStatus(keyRefused ? "Needs an API key" : "Offline");
    if (keyRefused) {
      openSettings(settings.key ? "The server refused that key." : "This server needs an API key.");
    }
  }
}

startSettings(() => (keyRefused = false));
addEventListener("hashchange", showView);
showView();
while (true) {
  if (!document.hidden && !keyRefused) await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
