// Measures runs against a real cluster, and saves its large node for the offline measurements.
import { BIN, endpointSlice, IMAGES, type Lab, namespace, service, startLab } from '../../test/support/lab/index.ts';
import { forEach, type Job, type Programs, type Row, sideBySide } from './measure.ts';

const ENDPOINTS_EACH = 10;

function onControlHost(lab: Lab, argv: string[]): Job {
  const env = { KUBECONFIG: lab.kubeconfig, PATH: `${BIN}:${process.env.PATH}` };
  return { argv: ['nsenter', `--net=/run/netns/${lab.netns('cp')}`, ...argv], env, startsPods: true };
}

export async function withLab<Result>(use: (lab: Lab) => Promise<Result>): Promise<Result> {
  const lab = await startLab();
  try {
    return await use(lab);
  } finally {
    await lab.stop();
  }
}

export async function addTeams(lab: Lab): Promise<void> {
  await lab.apply(Array.from({ length: 20 }, (_, index) => namespace(`team-${index}`)));
}

export async function addServices(lab: Lab, from: number, to: number): Promise<void> {
  const indexes = Array.from({ length: to - from }, (_, offset) => from + offset);
  const path = (index: number): string => `team-${index % 20}/service-${index}`;
  const addresses = (index: number): string[] =>
    Array.from({ length: ENDPOINTS_EACH }, (_, replica) => {
      const pod = index * ENDPOINTS_EACH + replica;
      return `10.244.${1 + (pod % 250)}.${2 + (Math.floor(pod / 250) % 250)}`;
    });
  // Every tenth is UDP, so that flows have something to be checked against.
  const ports = (index: number) => [
    { name: 'main', protocol: index % 10 === 0 ? 'UDP' : 'TCP', port: 80, targetPort: 8080 },
  ];
  await lab.create(indexes.map((index) => service(path(index), { ports: ports(index) })));
  await lab.create(indexes.map((index) => endpointSlice(path(index), addresses(index), { ports: ports(index) })));
}

/** Grows one cluster through the sizes. kube-proxy is stopped meanwhile, since each sync on the way would cost seconds. */
export function largeCluster(sizes: number[], visit: (lab: Lab, size: number) => Promise<void>): Promise<void> {
  return withLab(async (lab) => {
    await lab.addNode(1);
    await addTeams(lab);
    for (const [step, size] of sizes.entries()) {
      if (step > 0) await lab.stopProxyDaemonSet();
      await addServices(lab, sizes[step - 1] ?? 0, size);
      await lab.startProxyDaemonSet({ backend: 'legacy', image: 'official' });
      await visit(lab, size);
    }
  });
}

export function measureLarge(lab: Lab, programs: Programs, rounds: number) {
  const byHand = `kubectl get services,endpointslices -A -o json && kubectl -n kube-system exec ds/kube-proxy -- iptables-legacy-save`;
  return sideBySide(
    {
      'by hand': onControlHost(lab, ['sh', '-c', byHand]),
      ...forEach(programs, 'all', (program) => onControlHost(lab, [program, 'diagnose'])),
      ...forEach(programs, 'one', (program) => onControlHost(lab, [program, 'diagnose', 'team-7/service-7'])),
    },
    rounds,
  );
}

export function largeRows(small, large): Row[] {
  const pair = (own, other, field = 'seconds') => [own[field], other[field]];
  return [
    {
      work: 'Live, 10,000 Services',
      against: 'fetching by hand',
      most: 0.7,
      unit: 's',
      figures: (build) => pair(large[`all ${build}`], large['by hand']),
    },
    {
      work: 'Live, 10,000 Services: memory',
      against: '1 GiB',
      most: 1,
      unit: 'MiB',
      figures: (build) => [large[`all ${build}`].mebibytes, 1024],
    },
    {
      work: 'Live, one of 10,000 Services',
      against: 'the full run',
      most: 0.5,
      unit: 's',
      figures: (build) => pair(large[`one ${build}`], large[`all ${build}`]),
    },
    {
      work: 'Live, 10,000 Services',
      against: '1,000',
      most: 12,
      unit: 's',
      figures: (build) => pair(large[`all ${build}`], small[`all ${build}`]),
    },
    {
      work: 'Live, 10,000 Services: memory',
      against: '1,000',
      most: 12,
      unit: 'MiB',
      figures: (build) => pair(large[`all ${build}`], small[`all ${build}`], 'mebibytes'),
    },
  ];
}

export function smallClusterRows(programs: Programs, rounds: number): Promise<Row[]> {
  return withLab(async (lab) => {
    await Promise.all([1, 2, 3].map((n) => lab.addNode(n)));
    await lab.startProxyDaemonSet();
    // With no grace period: by default the delete alone waits half a minute for `sleep`.
    const byHand = `
      pod=$(kubectl debug node/node-1 --image ${IMAGES.tools.tag} --profile netadmin -- sleep 60 | grep -o 'node-debugger-[^ ]*') &&
      kubectl wait --for condition=Ready pod/$pod && kubectl exec $pod -- iptables-save &&
      kubectl delete pod $pod --grace-period 0 --force`;
    const measured = sideBySide(
      {
        'by hand': onControlHost(lab, ['sh', '-c', byHand]),
        ...forEach(programs, 'three nodes', (program) => onControlHost(lab, [program, 'diagnose'])),
      },
      // Most of these runs is the wait for a kubelet, which varies by a second.
      3 * rounds,
    );
    const figures = (build) => [measured[`three nodes ${build}`].seconds, measured['by hand'].seconds];
    return [{ work: 'Live, three small nodes', against: 'one `kubectl debug node`', most: 2, unit: 's', figures }];
  });
}
