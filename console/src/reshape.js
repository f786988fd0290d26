// The forms that split, merge and move shards. They lie outside the view, so its refreshes leave them alone.

/** @import { Cluster, Column, Shard, Table, Value } from "./types.js" */
/** @import { Child } from "./dom.js" */

import * as api from "./api.js";
import { announce, element, field, fill, messageOf, options, problem } from "./dom.js";
import { keyRanges, keyText, nodeList, size } from "./format.js";

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {string} verb
 * @property {Child[]} content
 * @property {() => Promise<string>} act Returns what to tell the user.
 */

/**
 * Asks before it acts. Closing the form does not stop an action that has begun, whose end is still announced.
 * @param {() => Form | Promise<Form>} build
 * @param {string} openerId The button that gets the focus back. It may be drawn anew meanwhile.
 * @param {() => void} changed
 */
export async function openForm(build, openerId, changed) {
  const form = await Promise.resolve(build()).catch((error) => announce(messageOf(error), "bad"));
  if (!form || !document.getElementById(openerId) || document.querySelector("dialog[open]")) return;
  const dialog = element("dialog", { ariaLabel: form.title });
  const outcome = element("div");
  const cancel = element("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const confirm = element("button", "primary", form.verb);
  /** @param {boolean} isBusy */
  const setBusy = (isBusy) => {
    confirm.disabled = isBusy;
    confirm.textContent = isBusy ? "Working…" : form.verb;
    cancel.textContent = isBusy ? "Close" : "Cancel";
  };
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    setBusy(true);
    fill(outcome);
    try {
      announce(await form.act(), "good");
      dialog.close();
    } catch (error) {
      if (dialog.open) fill(outcome, problem(error));
      else announce(`${form.title}: ${messageOf(error)}`, "bad");
    }
    setBusy(false);
    changed();
  };
  const buttons = element("div", "buttons", cancel, confirm);
  dialog.append(element("form", { onsubmit }, element("h2", {}, form.title), ...form.content, outcome, buttons));
  dialog.oninput = () => fill(outcome);
  dialog.onclose = () => {
    dialog.remove();
    document.getElementById(openerId)?.focus();
  };
  document.body.append(dialog);
  dialog.showModal();
}

/** @type {(shard: Shard) => string} */
const contents = (shard) =>
  keyRanges(shard)
    .map(({ table, range }) => `${table} (${range})`)
    .join(", ") || "no table";

/**
 * The columns that identify a row, in the order of its key.
 * @param {Table} table
 */
function keyColumns({ columns, shard_col_ids, key_col_ids }) {
  const ids = [...new Set([...shard_col_ids, ...key_col_ids])];
  return ids.flatMap((id) => columns.filter(({ col_id }) => col_id === id));
}

/** @type {(column: Column) => string} */
const typeName = ({ type }) => type.replace("COLUMN_TYPE_", "").toLowerCase();

/**
 * @param {Column} column
 * @param {string} text
 * @returns {Value}
 */
function keyValue(column, text) {
  const type = typeName(column);
  if (type === "int" || type === "unsigned") {
    if (!/^\s*-?\d+\s*$/.test(text)) throw new Error(`${column.name} takes an integer, not "${text}".`);
    return BigInt(text);
  }
  // The node refuses a text that is no value of the type, and says why.
  return type === "float" && text.trim() !== "" && Number.isFinite(Number(text)) ? Number(text) : text;
}

/**
 * @param {Shard} shard
 * @returns {Promise<Form>}
 */
export async function splitForm(shard) {
  const { tables } = await api.tables();
  const chosen = element("select", {}, ...options(shard.tables));
  const fields = element("div", "fields");
  /** @type {{ column: Column, input: HTMLInputElement }[]} */
  let parts = [];
  const askForKey = () => {
    parts = tables
      .filter(({ name }) => name === chosen.value)
      .flatMap(keyColumns)
      .map((column, place) => {
        const needs = place === 0 ? { required: true, autofocus: true } : { placeholder: "optional" };
        return { column, input: element("input", { ...needs, autocomplete: "off", spellcheck: false }) };
      });
    fields.replaceChildren(...parts.map(({ column, input }) => field(`${column.name} (${typeName(column)})`, input)));
  };
  chosen.onchange = askForKey;
  askForKey();
  const act = async () => {
    const given = parts.slice(0, parts.findLastIndex(({ input }) => input.value !== "") + 1);
    const values = given.map(({ column, input }) => keyValue(column, input.value));
    const [table, key] = [chosen.value, values.length === 1 ? (values[0] ?? null) : values];
    await api.split(table, key);
    return `A shard of ${table} starts at ${keyText(key)}.`;
  };
  const about = `It holds ${contents(shard)}. A new shard will start at the key that you give.`;
  const content = [element("p", "muted", about), field("Table", chosen), fields];
  return { title: `Split shard ${shard.id}`, verb: "Split", content, act };
}

/**
 * @param {Cluster} cluster
 * @param {Shard} left
 * @param {Shard} right
 * @returns {Form}
 */
export function mergeForm(cluster, left, right) {
  const together = size(Number(left.bytes) + Number(right.bytes));
  const sentences = [
    `Shard ${left.id} takes over ${contents(right)}, and will hold about ${together}.`,
    String(left.placement) !== String(right.placement) &&
      `Shard ${right.id} first moves to ${nodeList(left.placement)}.`,
    cluster.settings.automatic && "Automatic care will split it again if it is too large.",
  ];
  const act = async () => {
    await api.merge(left.id, right.id);
    return `Shard ${right.id} is merged into shard ${left.id}.`;
  };
  const content = [element("p", "muted", sentences.filter(Boolean).join(" "))];
  return { title: `Merge shard ${right.id} into shard ${left.id}`, verb: "Merge", content, act };
}

/**
 * The nodes that could take a replica of a shard.
 * @param {Cluster} cluster
 * @param {Shard} shard
 */
export const targetsOf = (cluster, shard) =>
  cluster.nodes.filter(({ id, up, state }) => up && state === "NODE_STATE_ACTIVE" && !shard.placement.includes(id));

/**
 * @param {Cluster} cluster
 * @param {Shard} shard
 * @returns {Form}
 */
export function moveForm(cluster, shard) {
  /** @type {(nodes: Cluster["nodes"]) => HTMLSelectElement} */
  const list = (nodes) =>
    element("select", {}, ...nodes.map(({ id, address }) => new Option(`Node ${id} · ${address}`, String(id))));
  const sources = list(cluster.nodes.filter(({ id }) => shard.placement.includes(id)));
  const targets = list(targetsOf(cluster, shard));
  const act = async () => {
    const [from, to] = [BigInt(sources.value), BigInt(targets.value)];
    await api.move(shard.id, from, to);
    return `Shard ${shard.id} has moved from node ${from} to node ${to}.`;
  };
  const later = cluster.settings.automatic ? " Automatic care may move it back later." : "";
  const about = `About ${size(shard.bytes)} of rows are copied, and the shard serves meanwhile.${later}`;
  const content = [element("p", "muted", about), field("From", sources), field("To", targets)];
  return { title: `Move a replica of shard ${shard.id}`, verb: "Move", content, act };
}
