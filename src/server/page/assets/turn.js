// One message of the user's, and the reply to it as it streams in.

import { contentPart, preview } from "./attachments.js";
import { announce, copyButton, element, icon, iconButton, show } from "./dom.js";
import { count, duration, facts, rate } from "./format.js";
import { MarkdownView } from "./markdown.js";

export class Turn {
  node;
  prompt;
  attachments;
  failed = false;
  #content = "";
  #reasoning = "";
  #finishReason = null;
  #usage = null;
  // When it was asked for, and when the first token, the first of the answer and the latest came.
  #times = { start: performance.now() };
  #frame = 0;

  #answer = new MarkdownView();
  #thoughts = new MarkdownView();
  #thinking = element("span");
  #fold = element("details", { className: "reasoning", hidden: true }, [
    element("summary", {}, [icon("chevron"), this.#thinking]),
    this.#thoughts.node,
  ]);
  #problem = element("p", { className: "problem", hidden: true });
  #facts = element("span", { className: "facts" });

  /** `retry` and `edit` are what its buttons do. */
  constructor(prompt, attachments, { retry, edit }) {
    this.prompt = prompt;
    this.attachments = attachments;
    const question = element("div", { className: "question" }, [
      element("h2", { className: "unseen" }, ["You"]),
      element(
        "ul",
        { className: "attachments" },
        attachments.map((item) => element("li", {}, [preview(item)])),
      ),
      element("p", { dir: "auto", hidden: !prompt }, [prompt]),
    ]);
    const latest = element("span", { className: "latest" }, [
      iconButton("retry", "Retry", retry),
      iconButton("edit", "Edit your message", edit),
    ]);
    const reply = element("div", { className: "reply" }, [
      element("h2", { className: "unseen" }, ["Reply"]),
      this.#fold,
      this.#answer.node,
      this.#problem,
      element("footer", {}, [
        element("img", { className: "stone", src: "page/icon.svg", alt: "" }),
        copyButton("Copy reply", () => this.#content),
        latest,
        this.#facts,
      ]),
    ]);
    this.node = element("article", { className: "turn", "aria-busy": true }, [question, reply]);
  }

  get userMessage() {
    if (this.attachments.length === 0) return { role: "user", content: this.prompt };
    const text = this.prompt ? [{ type: "text", text: this.prompt }] : [];
    return { role: "user", content: [...this.attachments.map(contentPart), ...text] };
  }

  get assistantMessage() {
    const reasoning_content = this.#reasoning || undefined;
    return { role: "assistant", content: this.#content, reasoning_content };
  }

  /** Takes a chunk of a chat completion. */
  add({ choices: [choice], usage }) {
    this.#usage = usage ?? this.#usage;
    this.#finishReason = choice?.finish_reason ?? this.#finishReason;
    const { content, reasoning } = choice?.delta ?? {};
    if (!content && !reasoning) return;
    this.#content += content ?? "";
    this.#reasoning += reasoning ?? "";
    this.#times.latest = performance.now();
    this.#times.first ??= this.#times.latest;
    if (content) this.#times.answer ??= this.#times.latest;
    this.#frame ||= requestAnimationFrame(() => this.#draw(false));
  }

  end({ stopped, problem }) {
    cancelAnimationFrame(this.#frame);
    this.#draw(true);
    this.failed = Boolean(problem);
    show(this.#problem, problem);
    const cut = this.#finishReason === "length" && "Cut off at the limit";
    this.#facts.textContent = facts(stopped && "Stopped", cut, ...this.#measures());
    this.node.removeAttribute("aria-busy");
    announce(problem ?? (stopped ? "Stopped" : this.#answer.node.innerText));
  }

  #draw(ended) {
    this.#frame = 0;
    const { first, answer, latest } = this.#times;
    this.#answer.show(this.#content);
    this.#thoughts.show(this.#reasoning);
    this.#fold.hidden = !this.#reasoning;
    const thought = (answer ?? latest) - first;
    const summary = `Thought for ${thought < 1000 ? "a moment" : duration(thought)}`;
    this.#thinking.textContent = answer || ended ? summary : "Thinking…";
  }

  #measures() {
    const { start, first, latest } = this.#times;
    if (!this.#usage || !first) return [];
    const tokens = this.#usage.completion_tokens;
    const speed = latest > first && `${rate((1000 * (tokens - 1)) / (latest - first))} tokens/s`;
    return [`${count(tokens)} tokens`, speed, `first in ${duration(first - start)}`];
  }
}
