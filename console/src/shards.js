// The view of the nodes and the shard map.

/** @import { Cluster, ClusterNode, Index, Integer, Shard, TableIndex } from "./types.js" */

import * as api from "./api.js";
import { badge, element, fill } from "./dom.js";
import { count, keyRanges, nodeList, percent, size } from "./format.js";
import { mergeForm, moveForm, openForm, splitForm, targetsOf } from "./reshape.js";
import { trouble, Watched } from "./watch.js";

const COLUMNS = ["Shard", "Keys", "Size", "Replicas and lag", "Indexes", "Actions"];
const LAYOUTS = new Map([
  ["FTS_FIELD_LAYOUT_LEGACY_BODY", "LegacyBody"],
  ["FTS_FIELD_LAYOUT_COL_ID_STRING", "ColIdString"],
]);

/** @param {Cluster} cluster */
function heading({ cluster_id, feature_level, settled, settings, catalog }) {
  const facts = [
    `Cluster ${cluster_id}`,
    `feature level ${feature_level}`,
    `automatic care ${settings.automatic ? "on" : "off"}`,
    `catalog on ${nodeList(catalog.replicas)}, ${catalog.leader ? `led by ${catalog.leader}` : "with no leader"}`,
  ];
  const state = settled ? badge("settled", "good") : badge("not settled", "busy");
  return [element("div", "title", element("h1", {}, "Nodes"), state), element("p", "muted", facts.join(" · "))];
}

/**
 * @param {ClusterNode} node
 * @param {Shard[]} shards
 */
function nodeCard(node, shards) {
  const held = shards.filter(({ replicas }) => replicas.includes(node.id));
  const led = held.filter(({ leader }) => leader === node.id);
  const bytes = held.reduce((sum, shard) => sum + Number(shard.bytes), 0);
  return element(
    "li",
    "card node",
    element(
      "div",
      "title",
      element("strong", {}, `Node ${node.id}`),
      node.up ? badge("up", "good") : badge("down", "bad"),
      node.state === "NODE_STATE_DRAINING" && badge("draining", "busy"),
      node.low_disk && badge("low disk", "bad"),
    ),
    element("p", "muted", [node.address, node.zone].filter(Boolean).join(" · ")),
    element("p", {}, `${count(held.length, "replica")} · leads ${led.length} · ${size(bytes)}`),
  );
}

/**
 * @param {Shard} shard
 * @param {Integer} node
 */
function replicaLine(shard, node) {
  const lag = shard.lag.find((lag) => lag.node === node)?.entries;
  const state = () => {
    if (node === shard.leader) return badge("leader", "good");
    if (lag === undefined) return shard.leader ? badge("no answer", "bad") : element("span", "muted", "lag unknown");
    return lag === 0 ? element("span", "muted", "in step") : badge(`${lag.toLocaleString("en")} behind`, "busy");
  };
  return element("p", {}, `Node ${node} `, state(), shard.learners.includes(node) && badge("learner"));
}

/**
 * @param {Shard} shard
 * @param {string} name
 * @param {Index | null | undefined} index
 */
function indexLine(shard, name, index) {
  const here = index?.shards.find(({ shard_id }) => shard_id === shard.id);
  if (!here) return undefined;
  const layout = here.tracked?.field_layout ?? "not tracked yet";
  const building = here.state !== "INDEX_STATE_READY" && badge(`building ${percent(here.progress)}`, "busy");
  return element("p", {}, `${name} `, element("span", "muted layout", `${LAYOUTS.get(layout) ?? layout} `), building);
}

/**
 * @param {Cluster} cluster
 * @param {Shard} shard
 * @param {Shard | undefined} right
 * @param {() => void} changed
 */
function actions(cluster, shard, right, changed) {
  /** @type {(name: string, obstacle: string | false, form: Parameters<typeof openForm>[0]) => HTMLElement} */
  const action = (name, obstacle, form) => {
    const id = `${name}-${shard.id}`;
    const looks = { id, ariaLabel: `${name} shard ${shard.id}`, disabled: Boolean(obstacle), title: obstacle || "" };
    return element("button", { ...looks, type: "button", onclick: () => openForm(form, id, changed) }, name);
  };
  const hasNoTarget = targetsOf(cluster, shard).length === 0;
  return [
    action("Split", shard.tables.length === 0 && "It holds no table", () => splitForm(shard)),
    action("Merge", !right && "It has no right neighbour", () => mergeForm(cluster, shard, right ?? shard)),
    action("Move", hasNoTarget && "No other node can take a replica", () => moveForm(cluster, shard)),
  ];
}

/**
 * @param {Cluster} cluster
 * @param {TableIndex[]} indexes
 * @param {() => void} changed
 */
function shardMap(cluster, indexes, changed) {
  const largest = cluster.shards.reduce((most, shard) => Math.max(most, Number(shard.bytes)), 1);
  const rows = cluster.shards.map((shard, place) => {
    const ranges = keyRanges(shard).map(({ table, range }) =>
      element("p", {}, element("strong", {}, table), " ", element("span", "range", range)),
    );
    const layouts = indexes.flatMap(({ table, index }) => [
      indexLine(shard, `${table}/${index.name}`, index),
      indexLine(shard, `${table}/${index.name}, replacement`, index.replacement),
    ]);
    const share = element("progress", { value: Number(shard.bytes) / largest, ariaHidden: "true" });
    return element(
      "tr",
      {},
      element(
        "th",
        { scope: "row" },
        `${shard.id} `,
        !shard.leader && badge("no leader", "bad"),
        shard.merging && badge("merging", "busy"),
        shard.moving && badge("moving", "busy"),
      ),
      element("td", "keys", ...(ranges.length > 0 ? ranges : [element("p", "muted", "No table")])),
      element("td", "size", ...(shard.leader ? [size(shard.bytes), share] : ["unknown"])),
      element("td", "replicas", ...[...shard.replicas, ...shard.learners].map((node) => replicaLine(shard, node))),
      element("td", "indexes", ...layouts),
      element("td", "actions", ...actions(cluster, shard, cluster.shards[place + 1], changed)),
    );
  });
  const head = element("tr", {}, ...COLUMNS.map((name) => element("th", { scope: "col" }, name)));
  return element("table", "card map", element("thead", {}, head), element("tbody", {}, ...rows));
}

/** @param {AbortSignal} closed */
export function shardsView(closed) {
  const [troubles, content] = [element("div"), element("div")];
  const refresh = () => Promise.all([cluster.refresh(), indexes.refresh()]);
  function draw() {
    fill(troubles, trouble(cluster, indexes));
    const status = cluster.value;
    if (!status) return;
    fill(
      content,
      ...heading(status),
      element("ul", "nodes", ...status.nodes.map((node) => nodeCard(node, status.shards))),
      element("h2", {}, "Shards"),
      element("p", "muted", "In key order. Lag counts the log entries that a replica has yet to apply."),
      shardMap(status, indexes.value ?? [], refresh),
    );
  }
  // Apart, as the map answers without a majority and the indexes do not.
  const cluster = new Watched(api.cluster, draw, closed);
  const indexes = new Watched(api.indexes, draw, closed);
  closed.addEventListener("abort", () => document.querySelector("dialog")?.close());
  return element("div", {}, troubles, content);
}
