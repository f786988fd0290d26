// The search view. What is asked lives in the URL's fragment, which a browser does not send to the node.

/** @import { Found, SearchRequest, Table } from "./types.js" */

import * as api from "./api.js";
import { element, emptyState, field, fill, options, problem } from "./dom.js";
import { count } from "./format.js";
import { hitItem } from "./hits.js";
import { stringify } from "./json.js";
import { trouble, Watched } from "./watch.js";

const PAGE_HITS = 20;
const TYPING_PAUSE_MS = 60;
const MODES = { prefix: "As you type", any: "Any word", all: "All words", phrase: "Phrase", boolean: "Boolean" };

/** The controls, by their names in the URL. */
class Question {
  q = element("input", { type: "search", ariaLabel: "Search", placeholder: "Search", spellcheck: false });
  table = element("select");
  index = element("select");
  mode = element("select", {}, ...Object.entries(MODES).map(([mode, name]) => new Option(name, mode)));
  filter = element("input", { placeholder: "price < 50 and kind = pan", spellcheck: false, autocapitalize: "off" });
  form = element(
    "form",
    { className: "question", role: "search", autocomplete: "off" },
    this.q,
    field("Table", this.table),
    field("Index", this.index),
    field("Mode", this.mode),
    field("Filter", this.filter),
  );

  constructor() {
    const asked = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
    this.q.value = asked.get("q") ?? "";
    this.filter.value = asked.get("filter") ?? "";
    this.mode.value = Object.keys(MODES).find((mode) => mode === asked.get("mode")) ?? "prefix";
    this.table.append(...options(asked.getAll("table")));
    this.index.append(...options(asked.getAll("index")));
  }

  /**
   * Offers these tables and the chosen one's indexes, keeping each choice that is still possible.
   * @param {Table[]} tables
   */
  choose(tables) {
    const indexed = tables.find((table) => table.fulltext_indexes.length > 0);
    const table = offer(this.table, tables, indexed);
    const index = offer(this.index, table ? api.servingIndexes(table) : []);
    return { table, index };
  }

  remember() {
    const names = /** @type {const} */ (["table", "index", "q", "mode", "filter"]);
    const asked = names.map((name) => [name, this[name].value]).filter(([, value]) => value !== "");
    const fragment = `#search?${new URLSearchParams(asked)}`;
    history.replaceState(null, "", fragment);
    document.querySelector("a[href^='#search']")?.setAttribute("href", fragment);
  }

  /** @returns {SearchRequest} */
  request() {
    const [text, filter] = [this.q.value, this.filter.value.trim() || undefined];
    const wanted = text.trim() === "" ? { no_score: true } : { text, mode: this.mode.value, highlight: true };
    return { ...wanted, filter, limit: PAGE_HITS, count: true };
  }
}

/**
 * Makes these a list's options, and returns the chosen one: that of before if it is among them.
 * @template {{ name: string }} Choice
 * @param {HTMLSelectElement} list
 * @param {Choice[]} choices
 * @param {Choice} [otherwise]
 */
function offer(list, choices, otherwise = choices[0]) {
  const chosen = choices.find(({ name }) => name === list.value) ?? otherwise;
  fill(list, ...options(choices.map(({ name }) => name)));
  // Setting it would disturb a list that is open.
  if (chosen && list.value !== chosen.name) list.value = chosen.name;
  return chosen;
}

/**
 * Shows a search's first page, and a button that adds the next.
 * @param {HTMLElement} results
 * @param {Found} first
 * @param {(after: string) => Promise<Found>} pageAfter
 * @param {(hit: Found["hits"][number]) => HTMLElement} itemOf
 */
function showHits(results, first, pageAfter, itemOf) {
  const [list, foot] = [element("ol", "card hits"), element("div", "more")];
  /** @param {Found} page */
  const add = ({ hits, next }) => {
    list.append(...hits.map(itemOf));
    const more = element("button", { type: "button", id: "more" }, "More results");
    more.onclick = async () => {
      if (!next || more.ariaDisabled) return;
      more.ariaDisabled = "true";
      await pageAfter(next).then(add, (error) => foot.replaceChildren(problem(error), more));
      more.ariaDisabled = null;
    };
    fill(foot, Boolean(next) && list.childElementCount !== first.total && more);
  };
  add(first);
  const nothing =
    first.hits.length === 0 && emptyState("No row matches", "Try fewer words, another mode or no filter.");
  results.replaceChildren(nothing || list, foot);
}

/** @param {Table | undefined} table */
function nothingToSearch(table) {
  return table
    ? emptyState("This table has no index", "Make one:", `concord index create ${table.name} content --columns NAME`)
    : emptyState("There are no tables yet", "Make one from a JSON or CSV file:", "concord load NAME FILE --create");
}

/** @param {AbortSignal} closed */
export function searchView(closed) {
  const question = new Question();
  const [troubles, results] = [element("div"), element("div")];
  const summary = element("p", { className: "summary", role: "status" });
  let [asked, typing, asking] = ["", 0, new AbortController()];

  async function search() {
    if (closed.aborted || !tables.value) return;
    const { table, index } = question.choose(tables.value.tables);
    const request = question.request();
    const wanted = stringify([table, index, request]);
    if (wanted === asked) return;
    asked = wanted;
    // A reply that has been overtaken must never be shown.
    asking.abort();
    asking = new AbortController();
    const signal = AbortSignal.any([asking.signal, closed]);
    question.form.hidden = !table;
    if (table) question.remember();
    if (!table || !index) {
      fill(summary);
      return fill(results, nothingToSearch(table));
    }
    const ids = index.col_ids.length > 0 ? index.col_ids : [index.col_id];
    const indexed = ids.flatMap((id) => table.columns.find(({ col_id }) => col_id === id)?.name ?? []);
    /** @param {string} after */
    const pageAfter = (after) => api.search(table.name, index.name, { ...request, count: false, after }, signal);
    results.ariaBusy = "true";
    try {
      const found = await api.search(table.name, index.name, request, signal);
      const total = count(found.total ?? found.hits.length, request.text ? "hit" : "row");
      fill(summary, `${total} in ${(found.took_us / 1000).toFixed(1)} ms`);
      showHits(results, found, pageAfter, (hit) => hitItem(hit, table, indexed));
    } catch (error) {
      if (signal.aborted) return;
      fill(summary);
      fill(results, problem(error));
    }
    results.ariaBusy = null;
  }

  const tablesChanged = () => {
    fill(troubles, trouble(tables));
    if (!tables.value) question.form.hidden = true;
    search();
  };
  const tables = new Watched(api.tables, tablesChanged, closed);
  question.form.onsubmit = (event) => event.preventDefault();
  question.form.oninput = () => {
    clearTimeout(typing);
    typing = window.setTimeout(search, TYPING_PAUSE_MS);
  };
  question.form.onkeydown = ({ key }) => {
    if (key !== "Enter") return;
    asked = "";
    search();
  };
  return element("div", "narrow", element("h1", "unseen", "Search"), troubles, question.form, summary, results);
}
