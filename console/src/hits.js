// One hit of a search, with its matches marked.

/** @import { Hit, Snippet, Table, Value } from "./types.js" */

import { element } from "./dom.js";
import { keyText } from "./format.js";

/** A value without a match is cut to this many characters until its row is opened. */
const VALUE_CHARS_MAX = 200;

/**
 * Cuts a snippet at its matches, whose offsets count bytes of UTF-8 and not JavaScript's code units.
 * @param {Snippet} snippet
 * @param {string} whole The column's text.
 */
function marked({ text, start, end, matches }, whole) {
  const encoder = new TextEncoder();
  const bytes = encoder.encode(text);
  /** @type {(from: number, to: number) => string} */
  const between = (from, to) =>
    new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.subarray(from - start, to - start));
  /** @type {(string | Node)[]} */
  const parts = start > 0 ? ["…"] : [];
  let done = start;
  for (const match of matches) {
    const [from, to] = [Math.max(match[0], done), Math.min(match[1], end)];
    if (from >= to) continue;
    parts.push(between(done, from), element("mark", {}, between(from, to)));
    done = to;
  }
  return [...parts, between(done, end), end < encoder.encode(whole).length ? "…" : ""];
}

/** @param {Value} value */
function shortened(value) {
  const text = String(value);
  // A character takes at most two code units.
  const start = [...text.slice(0, 2 * VALUE_CHARS_MAX)].slice(0, VALUE_CHARS_MAX).join("");
  return start.length < text.length ? `${start}…` : text;
}

/** @type {(name: string, ...value: (string | Node)[]) => HTMLElement} */
const entry = (name, ...value) => element("div", {}, element("dt", {}, name), element("dd", { dir: "auto" }, ...value));

/**
 * Every value in full. It is built when it is first opened, as rows can be large.
 * @param {Hit} hit
 */
function wholeRow(hit) {
  const details = element("details", {}, element("summary", {}, "Whole row"));
  const entries = () => Object.entries(hit.row).map(([name, value]) => entry(name, String(value ?? "NULL")));
  details.addEventListener("toggle", () => details.append(element("dl", "row", ...entries())), { once: true });
  return details;
}

/**
 * The first indexed column is the heading, the other indexed ones follow, and then the rest in small type.
 * @param {Hit} hit
 * @param {Table} table
 * @param {string[]} indexed
 */
export function hitItem(hit, table, indexed) {
  const snippets = new Map(Object.entries(hit.highlights ?? {}));
  const values = new Map(Object.entries(hit.row).filter(([, value]) => value !== null));
  /** @param {string} name */
  const shown = (name) => {
    const [snippet, value] = [snippets.get(name), values.get(name) ?? ""];
    return snippet ? marked(snippet, String(value)) : [shortened(value)];
  };
  const texts = indexed
    .filter((name) => values.has(name))
    .map((name, place) =>
      element("p", { className: place === 0 ? "lead" : "text", title: name, dir: "auto" }, ...shown(name)),
    );
  const keyIds = [...table.shard_col_ids, ...table.key_col_ids];
  const others = table.columns
    .filter(({ col_id, name }) => values.has(name) && !indexed.includes(name) && !keyIds.includes(col_id))
    .map(({ name }) => entry(name, ...shown(name)));
  const score = typeof hit.score === "number" && entry("score", hit.score.toFixed(4));
  const facts = element("dl", "facts", entry("key", keyText(hit.key)), score, ...others);
  const isCut = [...values.values()].some((value) => String(value).length > VALUE_CHARS_MAX);
  return element("li", "hit", ...texts, facts, isCut && wholeRow(hit));
}
