// Markdown's blocks, as DOM nodes. Any beginning of a text is a text too, so it can be streamed.

import { copyButton, element } from "./dom.js";
import { inline } from "./inline.js";

const DEEPEST = 12;
const FENCE = /^( *)(`{3,}|~{3,})([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) /;
const DIVIDER_CELL = /^(:?)-+(:?)$/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, most) => line.slice(Math.min(indentOf(line), most));

/** The first line from `start` on that does not `belong`. */
function endOfRun(lines, start, belongs) {
  let end = start;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

// A reader gives null, or the `end` of the block that starts at a line and a way to `build` it.

function readFence(lines, start) {
  const [, indent, fence, info] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.trim().startsWith(fence) && FENCE.exec(line)?.[3].trim() === "";
  const last = endOfRun(lines, start + 1, (line) => !closes(line));
  const build = () => {
    const code = lines
      .slice(start + 1, last)
      .map((line) => outdent(line, indent.length))
      .join("\n");
    const language = element("span", {}, [info.trim().split(" ")[0] || "text"]);
    return element("figure", { className: "code" }, [
      element("figcaption", {}, [language, copyButton("Copy code", () => code)]),
      element("pre", { tabIndex: 0, dir: "ltr" }, [element("code", {}, [code])]),
    ]);
  };
  return { end: last + 1, build };
}

// The page's own headings take the first two levels.
function readHeading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]) ?? [];
  if (!marks) return null;
  return {
    end: start + 1,
    build: () => element(`h${Math.min(marks.length + 2, 6)}`, {}, inline(text)),
  };
}

function readRule(lines, start) {
  return RULE.test(lines[start]) ? { end: start + 1, build: () => element("hr") } : null;
}

function readQuote(lines, start) {
  if (!QUOTE.test(lines[start])) return null;
  const end = endOfRun(lines, start, (line) => QUOTE.test(line));
  const quoted = () => lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { end, build: (depth) => element("blockquote", {}, nested(quoted(), depth)) };
}

function readList(lines, start) {
  const [, indent, number] = ITEM.exec(lines[start]) ?? [];
  if (indent === undefined) return null;
  const isInside = (line) => isBlank(line) || indentOf(line) > indent.length + 1;
  const items = [];
  let end = start;
  while (end < lines.length) {
    const [marker, , own] = ITEM.exec(lines[end]) ?? [];
    if (!marker || (own === undefined) !== (number === undefined)) break;
    const first = end;
    end = endOfRun(lines, first + 1, isInside);
    const rest = lines.slice(first + 1, end).map((line) => outdent(line, marker.length));
    items.push([lines[first].slice(marker.length), ...rest]);
  }
  const build = (depth) => {
    const children = items.map((item) => element("li", {}, nested(item, depth)));
    return number ? element("ol", { start: number }, children) : element("ul", {}, children);
  };
  return { end, build };
}

function cellsOf(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim());
}

function readTable(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return null;
  const dividers = cellsOf(lines[start + 1]).map((cell) => DIVIDER_CELL.exec(cell));
  if (dividers.includes(null)) return null;
  const alignments = dividers.map(([, left, right]) => (right ? (left ? "center" : "right") : ""));
  const end = endOfRun(lines, start + 2, (line) => line.includes("|"));
  const row = (tag, line) => {
    const cell = (text, column) =>
      element(tag, { className: alignments[column] ?? "" }, inline(text));
    return element("tr", {}, cellsOf(line).map(cell));
  };
  const build = () => {
    const head = element("thead", {}, [row("th", lines[start])]);
    const body = element(
      "tbody",
      {},
      lines.slice(start + 2, end).map((line) => row("td", line)),
    );
    return element("div", { className: "table", tabIndex: 0 }, [
      element("table", {}, [head, body]),
    ]);
  };
  return { end, build };
}

const READERS = [readFence, readHeading, readRule, readQuote, readList, readTable];

function readSpecial(lines, start) {
  for (const read of READERS) {
    const block = read(lines, start);
    if (block) return block;
  }
  return null;
}

function readParagraph(lines, start) {
  const end = endOfRun(lines, start + 1, (line, at) => !isBlank(line) && !readSpecial(lines, at));
  return { end, build: () => element("p", {}, inline(lines.slice(start, end).join("\n").trim())) };
}

function* blocksOf(lines) {
  let start = endOfRun(lines, 0, isBlank);
  while (start < lines.length) {
    const { end, build } = readSpecial(lines, start) ?? readParagraph(lines, start);
    yield { source: lines.slice(start, end).join("\n"), build };
    start = endOfRun(lines, end, isBlank);
  }
}

function nested(lines, depth) {
  if (depth === DEEPEST) return [lines.join("\n")];
  return Array.from(blocksOf(lines), (block) => block.build(depth + 1));
}

/** Shows a text that grows. Blocks that have not changed are kept, and so is a selection in them. */
export class MarkdownView {
  node = element("div", { className: "prose", dir: "auto" });
  #shown = [];

  show(text) {
    const blocks = [...blocksOf(text.split(/\r?\n/))];
    const kept = endOfRun(this.#shown, 0, (block, i) => block.source === blocks[i]?.source);
    for (const { node } of this.#shown.splice(kept)) node.remove();
    for (const { source, build } of blocks.slice(kept)) {
      this.#shown.push({ source, node: this.node.appendChild(build(0)) });
    }
  }
}
