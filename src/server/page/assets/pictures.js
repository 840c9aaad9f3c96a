// The picture generator.

import { stream } from "./api.js";
import { announce, byId, element, icon } from "./dom.js";
import { duration, facts } from "./format.js";
import { numberIn } from "./settings.js";
import { View } from "./view.js";

export const pictures = new View(byId("pictures-view"), {
  output: "image",
  hints: {
    some: "Say what is in it, where it is, and how the light falls.",
    none: "No model that draws is ready on this server.",
  },
  isReady: () => pictures.prompt !== "",
  onSubmit: draw,
});
const { fields, form } = pictures;
const sizeText = () => `${fields.width.value}x${fields.height.value}`;

/** A picture's place in the gallery, from its first step on. */
class Painting {
  node;
  #request;
  #start = performance.now();
  #firstStepAt = null;
  #image;
  #progress = element("progress", { "aria-label": "Progress" });
  #facts = element("span", { className: "facts" }, ["Starting…"]);
  #caption;

  constructor(request) {
    this.#request = request;
    const [width, height] = request.size.split("x");
    this.#image = element("img", { alt: request.prompt, hidden: true });
    const frame = element("div", { className: "frame" }, [this.#image, this.#progress]);
    frame.style.aspectRatio = `${width} / ${height}`;
    const prompt = element("p", { dir: "auto", title: request.prompt }, [request.prompt]);
    this.#caption = element("figcaption", {}, [element("div", {}, [prompt, this.#facts])]);
    this.node = element("figure", { className: "painting", "aria-busy": true }, [
      frame,
      this.#caption,
    ]);
  }

  add(event) {
    if (event.type === "image_generation.progress") return this.#advance(event);
    if (!event.b64_json) return;
    this.#image.src = `data:image/png;base64,${event.b64_json}`;
    this.#image.hidden = false;
  }

  complete() {
    const { size, seed } = this.#request;
    const time = duration(performance.now() - this.#start);
    this.#facts.textContent = facts(size.replace("x", " × "), `seed ${seed}`, time);
    const label = { className: "icon", title: "Download", "aria-label": "Download" };
    const file = { href: this.#image.src, download: `quern-${seed}.png` };
    this.#caption.append(element("a", { ...label, ...file }, [icon("download")]));
    this.#progress.remove();
    this.node.removeAttribute("aria-busy");
  }

  // The first step's time includes the queue and the prompt, so the estimate leaves it out.
  #advance({ step, steps }) {
    this.#firstStepAt ??= performance.now();
    Object.assign(this.#progress, { max: steps, value: step });
    const each = (performance.now() - this.#firstStepAt) / (step - 1);
    const left = step > 1 && `${duration(each * (steps - step))} left`;
    this.#facts.textContent = step < steps ? facts(`Step ${step} of ${steps}`, left) : "Finishing…";
  }
}

async function draw() {
  const request = {
    model: fields.model.value,
    prompt: pictures.prompt,
    negative_prompt: fields.negative.value || undefined,
    size: sizeText(),
    steps: numberIn(fields.steps.value),
    guidance_scale: numberIn(fields.guidance.value),
    seed: numberIn(fields.seed.value) ?? Math.floor(Math.random() * 1e9),
    partial_images: 3,
    progress: true,
  };
  const painting = new Painting(request);
  pictures.feed.append(painting.node);
  const isLast = (event) => event.type === "image_generation.completed";
  const { stopped, problem } = await pictures.run(async (signal) => {
    for await (const event of stream("v1/images/generations", request, signal, isLast)) {
      painting.add(event);
    }
  });
  if (stopped || problem) painting.node.remove();
  else painting.complete();
  if (problem) pictures.showProblem(problem);
  else announce(stopped ? "Stopped" : "The picture is ready");
}

function showOptions(shown) {
  byId("picture-options").hidden = !shown;
  byId("show-options").setAttribute("aria-expanded", shown);
}

byId("show-options").onclick = () => showOptions(byId("picture-options").hidden);
// The browser cannot point at a wrong field that is hidden.
form.addEventListener("invalid", () => showOptions(true), true);
fields.shape.onchange = () =>
  ([fields.width.value, fields.height.value] = fields.shape.value.split("x"));
fields.width.oninput = fields.height.oninput = () => {
  fields.shape.value = sizeText();
  if (fields.shape.selectedIndex < 0) fields.shape.value = "";
};
