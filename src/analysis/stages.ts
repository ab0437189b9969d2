import type { PathCheck } from './path/types.ts';
import type { Check, ClusterContext, FleetContext, NodeContext } from './types.ts';

/** An area's checks, by what they are given. */
export interface AreaChecks {
  /** The API's objects alone. */
  cluster?: Check<ClusterContext>[];
  /** One reading of one node in `scope.nodes`. */
  node?: Check<NodeContext>[];
  /** A small summary of every node, once all were read. */
  fleet?: Check<FleetContext>[];
  /** The connections of one client, with whole readings of the nodes on their way. */
  path?: PathCheck[];
}
