// The few ways in which the page makes elements. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

/** Properties are assigned, except that names with a hyphen are attributes. */
export function element(tag, properties = {}, children = []) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  for (const child of children) node.append(child);
  return node;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "icon", title: label, "aria-label": label };
  return element("button", { ...properties, onclick }, [icon(name)]);
}

/** Shows a text, or hides the element if there is none. */
export function show(node, text) {
  node.textContent = text;
  node.hidden = !text;
}

/** Has a screen reader say it. */
export function announce(text) {
  byId("announcer").textContent = text;
}

// A page on plain HTTP, such as one that a phone opens on the local network, has no clipboard API.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const field = document.body.appendChild(
    element("textarea", { className: "unseen", value: text }),
  );
  field.select();
  document.execCommand("copy");
  field.remove();
}

export function copyButton(label, getText) {
  const button = iconButton("copy", label, async () => {
    await copy(getText());
    announce("Copied");
    button.replaceChildren(icon("check"));
    button.focus();
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}
