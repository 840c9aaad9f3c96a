// What the chat and the picture generator share: a feed that follows its end, and a composer that
// runs one job at a time.

import { element, show } from "./dom.js";

const hasKeyboard = matchMedia("(hover: hover)");

export class View {
  /** The composer's controls, by name. */
  fields;
  form;
  feed;
  #section;
  #options;
  #models = [];
  #job = null;
  #following = true;

  /**
   * It offers the models that have the modality `output`. `hints` has the welcome's text for `some`
   * such models and for `none`. `isReady` says if there is something for `onSubmit`, and `onModel`
   * follows each change of model.
   */
  constructor(section, options) {
    this.#section = section;
    this.#options = options;
    this.form = section.querySelector("form");
    this.fields = this.form.elements;
    this.feed = section.querySelector(".feed");
    this.#wireComposer();
    this.#followEnd(section.querySelector(".scroller"));
    for (const idea of section.querySelectorAll(".ideas button")) {
      idea.onclick = () => this.setPrompt(idea.textContent);
    }
  }

  get model() {
    return this.#models.find((model) => model.id === this.fields.model.value);
  }

  get prompt() {
    return this.fields.prompt.value.trim();
  }

  setModels(all) {
    const { output, hints, onModel } = this.#options;
    const chosen = this.fields.model.value;
    this.#models = all.filter((model) => model.output_modalities.includes(output));
    const option = ({ id }) =>
      element("option", { value: id, selected: id === chosen }, [id.split("/").pop()]);
    this.fields.model.replaceChildren(...this.#models.map(option));
    this.fields.model.hidden = !this.model;
    this.#section.querySelector(".ideas").hidden = !this.model;
    this.#section.querySelector(".hint").textContent = this.model ? hints.some : hints.none;
    onModel?.();
    this.refresh();
  }

  setPrompt(text) {
    this.fields.prompt.value = text;
    this.refresh();
    this.focus();
  }

  /** Leaves a phone's keyboard down. */
  focus() {
    if (hasKeyboard.matches) this.fields.prompt.focus();
  }

  showProblem(text) {
    show(this.form.querySelector(".problem"), text);
  }

  /** Brings the composer's height and buttons up to date. */
  refresh() {
    const { prompt, send, stop } = this.fields;
    prompt.style.height = "";
    if (prompt.value) prompt.style.height = `${prompt.scrollHeight}px`;
    send.disabled = !this.model || !this.#options.isReady();
    send.hidden = this.#job !== null;
    stop.hidden = this.#job === null;
  }

  /** Runs `work(signal)`. If that fails, it gives the `problem`, or says that it was `stopped`. */
  async run(work) {
    const job = (this.#job = new AbortController());
    this.#following = true;
    this.showProblem("");
    this.refresh();
    this.focus();
    try {
      await work(job.signal);
      return {};
    } catch (error) {
      return job.signal.aborted ? { stopped: true } : { problem: error.message };
    } finally {
      if (document.activeElement === this.fields.stop) this.focus();
      this.#job = null;
      this.refresh();
    }
  }

  stop() {
    this.#job?.abort();
  }

  #wireComposer() {
    const { prompt, model, send, stop } = this.fields;
    prompt.oninput = () => this.refresh();
    prompt.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard.matches)
        return;
      event.preventDefault();
      this.form.requestSubmit();
    };
    this.#section.onkeydown = (event) => {
      if (event.key === "Escape") this.stop();
    };
    model.onchange = () => this.#options.onModel?.();
    stop.onclick = () => this.stop();
    this.form.onsubmit = (event) => {
      event.preventDefault();
      if (!send.disabled && !this.#job) this.#options.onSubmit();
    };
  }

  // Scrolling up stops the following, and coming back to the end resumes it.
  #followEnd(scroller) {
    let previous = 0;
    scroller.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = scroller;
      if (scrollHeight - scrollTop - clientHeight < 8) this.#following = true;
      else if (scrollTop < previous) this.#following = false;
      previous = scrollTop;
    };
    // What the user unfolds should stay where it is.
    this.feed.onclick = (event) => {
      if (event.target.closest("summary")) this.#following = false;
    };
    const observer = new ResizeObserver(() => {
      if (this.#following) scroller.scrollTop = scroller.scrollHeight;
    });
    observer.observe(this.feed);
    observer.observe(scroller);
  }
}
