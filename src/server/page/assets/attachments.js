// The pictures and recordings that wait to go with the next message. Each is { kind, name, url },
// where the kind is "image" or "audio" and the URL holds the data.

import { announce, byId, element, iconButton } from "./dom.js";
import { canRecord, startRecording } from "./recorder.js";

const KINDS = { image: "pictures", audio: "recordings" };

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

export function preview({ kind, name, url }) {
  return kind === "image"
    ? element("img", { src: url, alt: name })
    : element("audio", { src: url, controls: true, "aria-label": name });
}

export function contentPart({ kind, name, url }) {
  if (kind === "image") return { type: "image_url", image_url: { url } };
  const format = name.split(".").pop().toLowerCase();
  return { type: "input_audio", input_audio: { data: url.slice(url.indexOf(",") + 1), format } };
}

export class Attachments {
  items = [];
  #view;
  #endRecording = null;

  constructor(view) {
    this.#view = view;
    const files = byId("files");
    byId("attach").onclick = () => files.click();
    byId("record").onclick = () => this.#reportFailure(this.#toggleRecording());
    files.onchange = () => {
      this.#reportFailure(this.#add([...files.files]));
      files.value = "";
    };
    const receive = (event, transfer) => {
      if (transfer.files.length === 0) return;
      event.preventDefault();
      this.#reportFailure(this.#add([...transfer.files]));
    };
    const section = view.form.parentElement;
    section.onpaste = (event) => receive(event, event.clipboardData);
    section.ondrop = (event) => receive(event, event.dataTransfer);
    section.ondragover = (event) => event.preventDefault();
  }

  /** Shows the buttons for what the chosen model takes. */
  offer() {
    const kinds = Object.keys(KINDS).filter((kind) => this.#takes(kind));
    byId("files").accept = kinds.map((kind) => `${kind}/*`).join();
    byId("attach").hidden = kinds.length === 0;
    byId("record").hidden = !this.#endRecording && !(canRecord && kinds.includes("audio"));
  }

  set(items) {
    this.items = items;
    const entry = (item) => {
      const remove = iconButton("close", `Remove ${item.name}`, () => {
        this.set(this.items.filter((other) => other !== item));
        this.#view.focus();
      });
      return element("li", {}, [preview(item), remove]);
    };
    byId("attachments").replaceChildren(...items.map(entry));
    this.#view.refresh();
  }

  #takes(kind) {
    return this.#view.model?.input_modalities.includes(kind);
  }

  #reportFailure(work) {
    this.#view.showProblem("");
    work.catch((error) => this.#view.showProblem(error.message));
  }

  async #add(files) {
    for (const file of files) {
      const kind = file.type.split("/")[0];
      if (!(kind in KINDS)) throw new Error(`${file.name} is neither a picture nor a recording.`);
      if (!this.#takes(kind)) throw new Error(`This model takes no ${KINDS[kind]}.`);
      const url = await dataUrl(file);
      this.set([...this.items, { kind, name: file.name, url }]);
      announce(`Attached ${file.name}`);
    }
  }

  async #toggleRecording() {
    const button = byId("record");
    const end = this.#endRecording;
    this.#endRecording = null;
    button.disabled = true;
    try {
      if (end) await this.#add([await end()]);
      else this.#endRecording = await startRecording();
    } catch (error) {
      throw new Error(`The recording failed: ${error.message}`);
    } finally {
      button.disabled = false;
      button.setAttribute("aria-pressed", this.#endRecording !== null);
      button.focus();
    }
  }
}
