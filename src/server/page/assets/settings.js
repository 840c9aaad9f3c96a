// What the user has chosen, and the dialog for it. The API key lasts only as long as the tab.

import { byId, show } from "./dom.js";

const NAMES = ["key", "system", "temperature", "limit", "reasoning", "theme"];
const dialog = byId("settings");
const form = dialog.querySelector("form");

// A browser that blocks storage throws on every use of it. Settings then last until a reload.
function stored(name, action) {
  try {
    return action(name === "key" ? sessionStorage : localStorage, `quern.${name}`);
  } catch {
    return null;
  }
}

/** Each is a string, which is empty for the default. */
export const settings = Object.fromEntries(
  NAMES.map((name) => [name, stored(name, (storage, item) => storage.getItem(item)) ?? ""]),
);

/** A field's number, or undefined, which leaves it out of a request. */
export const numberIn = (text) => (text === "" ? undefined : Number(text));

export function openSettings(problem = "") {
  if (dialog.open) return;
  for (const name of NAMES) form.elements[name].value = settings[name];
  show(form.querySelector(".problem"), problem);
  dialog.showModal();
}

export function startSettings(onSave) {
  const applyTheme = () => (document.documentElement.dataset.theme = settings.theme);
  applyTheme();
  byId("open-settings").onclick = () => openSettings();
  form.elements.cancel.onclick = () => dialog.close();
  form.onsubmit = () => {
    for (const name of NAMES) {
      settings[name] = form.elements[name].value.trim();
      stored(name, (storage, item) => storage.setItem(item, settings[name]));
    }
    applyTheme();
    onSave();
  };
}
