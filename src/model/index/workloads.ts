import { pushTo } from '../../base/util.ts';
import type { ClusterObjects } from '../evidence.ts';
import { type Labels, WORKLOAD_KINDS, type Workload, type WorkloadKind } from '../objects.ts';
import { matchesLabels } from '../selector.ts';

export interface KindedWorkload extends Workload {
  kind: WorkloadKind;
}

const templateLabels = ({ spec }: Workload): Labels => spec?.template?.metadata?.labels ?? {};

/** Deployments, StatefulSets, DaemonSets and Jobs, by the labels that they give their Pods. */
export class WorkloadIndex {
  readonly #byLabel = new Map<string, KindedWorkload[]>();

  constructor(objects: ClusterObjects) {
    for (const kind of WORKLOAD_KINDS) {
      for (const object of objects[kind]) {
        const workload = { ...object, kind };
        for (const [key, value] of Object.entries(templateLabels(object))) {
          pushTo(this.#byLabel, `${object.metadata.namespace} ${key}=${value}`, workload);
        }
      }
    }
  }

  /** Those whose Pods a Service with this selector would select. */
  selectedBy(namespace: string | undefined, selector: Labels): KindedWorkload[] {
    const [fewest = []] = Object.entries(selector)
      .map(([key, value]) => this.#byLabel.get(`${namespace} ${key}=${value}`) ?? [])
      .sort((left, right) => left.length - right.length);
    return fewest.filter((workload) => matchesLabels(selector, templateLabels(workload)));
  }
}
