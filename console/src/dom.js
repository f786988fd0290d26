// Builds the page. A string always becomes a text node: nothing here or elsewhere parses markup.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Child[]} children */
const present = (children) => children.filter((child) => typeof child === "string" || child instanceof Node);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<Omit<HTMLElementTagNameMap[Tag], "innerHTML" | "outerHTML">>} properties Or only the class.
 * @param {Child[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, typeof properties === "string" ? { className: properties } : properties);
  made.append(...present(children));
  return made;
}

/**
 * Replaces an element's children, unless they would be the same. The focus stays on the element with its id.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fresh = /** @type {Element} */ (parent.cloneNode());
  fresh.append(...present(children));
  if (fresh.isEqualNode(parent)) return;
  const focused = parent.contains(document.activeElement) && document.activeElement?.id;
  parent.replaceChildren(...fresh.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @type {(name: string, control: HTMLElement) => HTMLElement} */
export const field = (name, control) => element("label", "field", element("span", {}, name), control);

/** @type {(names: string[]) => HTMLOptionElement[]} */
export const options = (names) => names.map((name) => new Option(name, name));

/** @type {(text: string, tone?: "good" | "busy" | "bad" | "plain") => HTMLElement} */
export const badge = (text, tone = "plain") => element("span", `badge ${tone}`, text);

/** @type {(error: unknown) => string} */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @type {(error: unknown) => HTMLElement} */
export const problem = (error) => element("p", { className: "problem", role: "alert" }, messageOf(error));

/**
 * What stands in a view that has nothing to show, with the command that would change that.
 * @param {string} title
 * @param {string} advice
 * @param {string} [command]
 */
export function emptyState(title, advice, command) {
  const code = command !== undefined && element("code", {}, command);
  return element("section", "empty", element("h2", {}, title), element("p", {}, advice), code);
}

/**
 * Says how an action ended, above whichever view is open, until it is dismissed.
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
export function announce(text, tone) {
  const close = element("button", { type: "button", className: "quiet" }, "Dismiss");
  const notice = element("p", `notice ${tone}`, element("span", {}, text), close);
  close.onclick = () => notice.remove();
  document.getElementById("notice")?.replaceChildren(notice);
}
