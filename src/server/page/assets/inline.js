// Markdown within a block: code, emphasis and links. HTML in it stays text.

import { element } from "./dom.js";

// It bounds the depth of the result, and the search for an opener.
const MOST_OPENERS = 16;
const SAFE_PROTOCOLS = ["http:", "https:", "mailto:"];
// Escaped brackets keep their backslash, since models mean TeX by them.
const TOKEN = /\\[\\`*_~|#>!.+-]|`+|\*+|_+|~+|!?\[|\]|\n|https?:\/\/[^\s<>[\]`*]{1,2000}/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]{0,200}\)){0,2000})(?: "[^"]{0,200}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/** Null unless the address is whole, and of a kind that runs nothing. */
function link(address) {
  const url = URL.canParse(address) ? new URL(address) : null;
  if (!SAFE_PROTOCOLS.includes(url?.protocol)) return null;
  return element("a", { href: url.href, title: url.href, target: "_blank", rel: "noreferrer" });
}

class InlineParser {
  #text;
  #at = 0;
  #nodes = [];
  // Marks that may yet be closed. Each is also in #nodes, at `index`, as text.
  #openers = [];

  constructor(text) {
    this.#text = text;
  }

  parse() {
    while (true) {
      TOKEN.lastIndex = this.#at;
      const match = TOKEN.exec(this.#text);
      this.#nodes.push(this.#text.slice(this.#at, match?.index));
      if (!match) return this.#nodes;
      this.#at = TOKEN.lastIndex;
      this.#take(match[0]);
    }
  }

  #take(token) {
    if (token === "\n") this.#nodes.push(element("br"));
    else if (token[0] === "\\") this.#nodes.push(token[1]);
    else if (token[0] === "`") this.#code(token);
    else if (token.endsWith("[")) this.#open("[", token);
    else if (token === "]") this.#closeLink();
    else if (token.startsWith("http")) this.#bareLink(token);
    else this.#emphasis(token);
  }

  #open(mark, text) {
    if (this.#openers.length < MOST_OPENERS)
      this.#openers.push({ mark, index: this.#nodes.length });
    this.#nodes.push(text);
  }

  /** Takes the last opener with this mark off the list, with all after it. */
  #popOpener(mark) {
    const position = this.#openers.findLastIndex((opener) => opener.mark === mark);
    return position < 0 ? null : this.#openers.splice(position)[0];
  }

  #code(ticks) {
    const closer = new RegExp("(?<!`)`{" + ticks.length + "}(?!`)", "g");
    closer.lastIndex = this.#at;
    const match = closer.exec(this.#text);
    if (!match) return this.#nodes.push(ticks);
    this.#nodes.push(element("code", {}, [this.#text.slice(this.#at, match.index)]));
    this.#at = closer.lastIndex;
  }

  // A picture becomes a link too, so that an answer cannot make the browser fetch anything.
  #closeLink() {
    DESTINATION.lastIndex = this.#at;
    const position = this.#openers.findLastIndex((opener) => opener.mark === "[");
    const match = position >= 0 && DESTINATION.exec(this.#text);
    const anchor = match && link(match[1]);
    if (!anchor) {
      if (position >= 0) this.#openers.splice(position, 1);
      return this.#nodes.push("]");
    }
    this.#at = DESTINATION.lastIndex;
    const label = element("span", {}, this.#nodes.splice(this.#popOpener("[").index).slice(1));
    for (const inner of label.querySelectorAll("a")) inner.replaceWith(inner.textContent);
    anchor.append(label.textContent ? label : anchor.href);
    this.#nodes.push(anchor);
  }

  #bareLink(token) {
    let end = token.length;
    const trailing = token.includes("(") ? `.,;:!?'"` : `.,;:!?'")`;
    while (trailing.includes(token[end - 1])) end--;
    const address = token.slice(0, end);
    const anchor = link(address);
    anchor?.append(address);
    this.#nodes.push(anchor ?? address, token.slice(end));
  }

  #emphasis(run) {
    const mark = run[0];
    if (run.length > 3 || (mark === "~" && run.length !== 2)) return this.#nodes.push(run);
    const before = this.#text[this.#at - run.length - 1] ?? " ";
    const after = this.#text[this.#at] ?? " ";
    // Marks inside snake_case and 2*3*4 are meant as they stand.
    const inWord = WORD.test(before) && WORD.test(after) && (mark === "_" || run.length === 1);
    if (inWord) return this.#nodes.push(run);
    const rest = /\S/.test(before) ? this.#closeEmphasis(run) : run;
    if (rest && /\S/.test(after)) this.#open(mark, rest);
    else this.#nodes.push(rest);
  }

  /** Gives what is left of the run. */
  #closeEmphasis(run) {
    const opener = run && this.#popOpener(run[0]);
    if (!opener) return run;
    const [opening, ...children] = this.#nodes.splice(opener.index);
    const used = Math.min(opening.length, run.length, 2);
    if (opening.length > used) this.#open(run[0], opening.slice(used));
    const tag = run[0] === "~" ? "del" : used === 2 ? "strong" : "em";
    this.#nodes.push(element(tag, {}, children));
    return this.#closeEmphasis(run.slice(used));
  }
}

/** Strings and elements. */
export const inline = (text) => new InlineParser(text).parse();
