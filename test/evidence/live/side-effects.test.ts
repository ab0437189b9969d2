// The lab's kernel has everything built in, so a kernel with modules that are not loaded is scripted here.
import { expect, it } from 'vitest';
import { ReadingBuilder } from '../../../src/evidence/live/node/evidence.ts';
import { readFlows } from '../../../src/evidence/live/node/flows.ts';
import { readHost } from '../../../src/evidence/live/node/host.ts';
import { readRules } from '../../../src/evidence/live/node/rules.ts';

/** Answers by the first key that the command line contains. Any other file is absent, and any other program prints nothing. */
async function read(answers) {
  const ran = [];
  const run = async (commands) =>
    commands.map(({ argv }) => {
      const line = argv.join(' ');
      ran.push(line);
      const stdout = Object.entries(answers).find(([key]) => line.includes(key))?.[1];
      const absent = stdout === undefined && argv[0] === 'cat';
      return { exitCode: absent ? 1 : 0, stdout: stdout ?? '', stderr: absent ? 'No such file or directory' : '' };
    });
  const [tools, evidence] = [{ run, tryHere: run, notes: [] }, new ReadingBuilder()];
  const host = await readHost(tools, evidence);
  await readRules(tools, evidence, host);
  await readFlows(tools, evidence, host);
  return { evidence, programs: ran.filter((line) => !/^(cat|grep) /.test(line)) };
}

const modular = {
  '/proc/modules': 'nf_conntrack 188416 2 nf_nat, Live 0x0000000000000000\n',
  '/proc/sys/kernel/hostname': 'node-1\n',
  '/proc/sys/net': '/proc/sys/net/netfilter/nf_conntrack_count:3\n',
  '/proc/kallsyms': '0000000000000000 T nf_hook_slow\n',
};

it('runs nothing that would load a module, and does not call the unread flows empty', async () => {
  const { programs, evidence } = await read(modular);
  expect(programs).toEqual(['iptables-legacy-save', 'ip6tables-legacy-save']);
  expect(Object.keys(evidence.gaps)).toEqual(['conntrack', 'conntrack-stats']);
  expect(evidence.gaps.conntrack.reasonCode).toBe('module-not-loaded');
});

it.each([
  ['built in', '0 T nf_hook_slow\n0 T nft_do_chain\n'],
  ['perhaps built in, since symbols are hidden', ''],
])('reads nftables when it is %s', async (_, symbols) => {
  expect((await read({ ...modular, '/proc/kallsyms': symbols })).programs).toContain('nft list chains');
});

it("lists kube-proxy's table first, skips what iptables-nft showed, and passes nft no name that is a command", async () => {
  const { programs, evidence } = await read({
    'iptables-nft-save': "# Table `filter' is incompatible, use 'nft' tool.\n*nat\nCOMMIT\n",
    'nft list chains': ['nat', 'filter', 'x; list ruleset', 'kube-proxy']
      .map((name) => `table ip ${name} {\n\tchain table {\n\t}\n}\n`)
      .join(''),
  });
  expect(programs.filter((line) => line.startsWith('nft list table '))).toEqual([
    'nft list table ip kube-proxy',
    'nft list table ip filter',
  ]);
  expect(evidence.notes).toEqual([expect.stringContaining('x; list ruleset')]);
});
