// The parts of the HTTP API's replies that the console reads.

/** A 64-bit integer, which is a bigint if a number would round it. */
export type Integer = number | bigint;
export type Value = string | Integer | boolean | null;
export type Key = Value | Value[] | { raw: string };

export interface Cluster {
  cluster_id: string;
  feature_level: number;
  nodes: ClusterNode[];
  catalog: Shard;
  shards: Shard[];
  settled: boolean;
  settings: { automatic: boolean };
}

export interface ClusterNode {
  id: Integer;
  address: string;
  up: boolean;
  zone: string;
  state: "NODE_STATE_ACTIVE" | "NODE_STATE_DRAINING" | "NODE_STATE_REMOVED";
  low_disk: boolean;
}

export interface Border {
  table: string;
  key: Key;
}

export interface Shard {
  id: Integer;
  tables: string[];
  leader?: Integer | null;
  replicas: Integer[];
  learners: Integer[];
  placement: Integer[];
  lag: { node: Integer; entries: Integer }[];
  start?: Border | null;
  end?: Border | null;
  bytes: Integer;
  merging: boolean;
  moving: boolean;
}

export interface Column {
  col_id: Integer;
  name: string;
  type: string;
}

export interface Table {
  name: string;
  columns: Column[];
  key_col_ids: Integer[];
  shard_col_ids: Integer[];
  fulltext_indexes: { name: string; col_id: Integer; col_ids: Integer[]; replacement: boolean }[];
}

export type IndexState = "INDEX_STATE_UNSPECIFIED" | "INDEX_STATE_BUILDING" | "INDEX_STATE_READY";

export interface Index {
  name: string;
  columns: string[];
  parser: string;
  state: IndexState;
  progress: number;
  shards: { shard_id: Integer; tracked?: { field_layout: string } | null; state: IndexState; progress: number }[];
  replacement?: Index | null;
}

export interface TableIndex {
  table: string;
  index: Index;
}

export interface Import {
  job_id: Integer;
  state: "IMPORT_STATE_RUNNING" | "IMPORT_STATE_SUCCEEDED" | "IMPORT_STATE_FAILED" | "IMPORT_STATE_CANCELLED";
  error: string;
  tasks: { input: { name: string }; table: string; file_bytes: Integer; done_bytes: Integer; rows: Integer }[];
}

export interface SearchRequest {
  text?: string;
  mode?: string;
  filter?: string;
  limit: number;
  count: boolean;
  highlight?: boolean;
  no_score?: boolean;
  after?: string;
}

/** Its offsets count bytes of UTF-8 from the start of the column's text. */
export interface Snippet {
  text: string;
  start: number;
  end: number;
  matches: [start: number, end: number][];
}

export interface Hit {
  key: Key;
  score?: number;
  row: Record<string, Value>;
  highlights?: Record<string, Snippet>;
}

export interface Found {
  hits: Hit[];
  total?: Integer;
  next?: string;
  took_us: number;
}
