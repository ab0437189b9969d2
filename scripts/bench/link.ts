// npm run bench:link: reads a large dump from a real node over a slow link, by plain `kubectl exec` and as the plugin does.
// Of 20 reads of 33 MB at 8 MB/s, `kubectl exec` gave 9 whole, 8 cut with an error and 3 cut in silence; the plugin gave 20 whole.
import { readdir, readFile, rm } from 'node:fs/promises';
import { FaultProxy, throttle } from '../../test/support/lab/fault-proxy.ts';
import { IMAGES, pod, startLab } from '../../test/support/lab/index.ts';

const READS = 20;
const BYTES_PER_SECOND = 8_000_000;
/** Shaped like kube-proxy's chains for 10,000 Services with ten endpoints each. */
const CHAINS = 100_000;

function largeRuleset(): string {
  const chains = Array.from({ length: CHAINS }, (_, index) => `BENCH-SEP-${String(index).padStart(15, '0')}`);
  const rules = chains.map((chain, index) => {
    const address = `10.${100 + (index >> 16)}.${(index >> 8) & 255}.${index & 255}`;
    const comment = `-m comment --comment "namespace-${index % 100}/a-service-with-a-rather-long-name-${index}:http"`;
    return `-A ${chain} -s ${address}/32 ${comment} -j RETURN\n-A ${chain} -p tcp ${comment} -j DNAT --to-destination ${address}:8080\n`;
  });
  return `*nat\n${chains.map((chain) => `:${chain} - [0:0]\n`).join('')}${rules.join('')}COMMIT\n`;
}

/** Comments and counters differ from one dump to the next. */
const rulesOf = (dump: string): string => dump.replace(/^#.*\n?| \[\d+:\d+\]$/gm, '').trimEnd();

const lab = await startLab();
const proxy = new FaultProxy(lab);
try {
  await Promise.all([lab.addNode(1), proxy.start()]);
  // The legacy backend: a transaction of this size on nftables can stall the kernel.
  await lab.on(1, 'iptables-legacy-restore', [], { input: largeRuleset() });
  const truth = rulesOf((await lab.on(1, 'iptables-legacy-save')).stdout);
  const securityContext = { capabilities: { add: ['NET_ADMIN', 'NET_RAW'] } };
  await lab.apply([pod('plain', { node: 1, spec: { hostNetwork: true }, container: { securityContext } })]);
  await lab.waitForPod('plain');
  proxy.relay = (_seen, from, to) => throttle(from, to, BYTES_PER_SECOND);
  const env = { KUBECONFIG: proxy.kubeconfig };

  const readers = {
    'kubectl exec': async () =>
      lab.on('cp', 'kubectl', ['exec', 'plain', '--', 'iptables-legacy-save'], { env, reject: false }),
    'proxy-doctor': async () => {
      const folder = `${await lab.scratch()}/capture`;
      const { exitCode } = await lab.plugin(['capture', folder, '--image', IMAGES.tools.tag], { env });
      const files = await readdir(`${folder}/nodes/node-1`);
      const name = files.find((file) => file.startsWith('iptables-legacy'));
      const stdout = name ? await readFile(`${folder}/nodes/node-1/${name}`, 'utf8') : '';
      await rm(folder, { recursive: true });
      return { exitCode, stdout };
    },
  };
  console.log(`${READS} reads of ${(truth.length / 1e6).toFixed(1)} MB at ${BYTES_PER_SECOND / 1e6} MB/s`);
  for (const [name, read] of Object.entries(readers)) {
    const tally = { whole: 0, 'cut, with an error': 0, 'cut silently': 0 };
    for (let count = 0; count < READS; count++) {
      const { exitCode, stdout } = await read();
      tally[rulesOf(stdout) === truth ? 'whole' : exitCode === 0 ? 'cut silently' : 'cut, with an error']++;
    }
    console.log(name, tally);
    if (name === 'proxy-doctor' && tally.whole < READS) process.exitCode = 1;
  }
} finally {
  proxy.stop();
  await lab.stop();
}
