/** Why something was not read. */
export interface Gap {
  /** Scripts see it in coverage: `forbidden`, `node-not-ready`, `tool-missing`, `truncated`, `not-collected`. */
  reasonCode: string;
  /** The cause, then the way out. */
  reason: string;
}
