/** What `explain` and the docs say of a finding code. Plain sentences, with `code spans` as the only markup. */
export interface CatalogueEntry {
  /** A few words, also used when one finding covers several Services. */
  title: string;
  /** What was seen, and what it does to traffic. */
  meaning: string;
  /** When it is an error, a warning or a note. */
  severity: string;
  causes: string[];
  fixes: string[];
  /** The look-alikes that do not raise it. */
  notRaisedFor?: string;
  /** Codes, or prefixes such as `rules-`, of the findings that it causes on the same nodes or Services. */
  explains?: string[];
  /** For a finding that shows lost packets but not where: the codes or prefixes of the errors that cause it, on any node. */
  symptomOf?: string[];
  /** A `proxy-` or `host-` finding heads those of any Service on its nodes, unless this confines it to its own. */
  explainsOwnServicesOnly?: boolean;
  /** With `explainsOwnServicesOnly`: a finding that names no Service is about deleted ones, and heads their stale flows. */
  explainsUnownedFlows?: boolean;
}

export type Catalogue = Record<string, CatalogueEntry>;
