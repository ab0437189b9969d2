// For one Service on nftables: is reading its chains one by one faster than listing the whole table?
import { addServices, addTeams, withLab } from './live.ts';
import { sideBySide } from './measure.ts';

const SERVICES = 1000;
const TABLE = 'ip kube-proxy';

export function nftReadings(rounds: number): Promise<string[]> {
  return withLab(async (lab) => {
    await lab.addHost(1);
    await addTeams(lab);
    // The lab allows nftables no more than this, and the wait for a sync adds one.
    await addServices(lab, 0, SERVICES - 1);
    await lab.startProxy(1, { mode: 'nftables' });
    const chains = (await lab.on(1, 'nft', ['list', 'chains', 'ip'])).stdout.match(/(?<=\tchain )\S+/g);
    const sets = (await lab.sh(1, 'nft -t list sets ip; nft -t list maps ip')).stdout.matchAll(/\t(set|map) (\S+)/g);
    const list = (names: string[]): string[] => names.map((name) => `nft list chain ${TABLE} ${name}`);
    const own = list(chains.filter((name) => name.includes('-team-7/service-7/')));
    const shared = [
      ...list(chains.filter((name) => !name.includes('/'))),
      ...Array.from(sets, ([, kind, name]) => `nft list ${kind} ${TABLE} ${name}`),
    ];
    const { spec } = await lab.api.request('GET', '/api/v1/namespaces/team-7/services/service-7');
    const element = `nft get element ${TABLE} service-ips { ${spec.clusterIP} . tcp . 80 }`;
    const readings = {
      'The whole table': [`nft list table ${TABLE}`],
      "The Service's chains and element": [...own, element],
      'Its chains, and those and the sets that all Services share': [...own, ...shared],
    };
    const onNode = (commands: string[]) => ({
      argv: ['nsenter', `--net=/run/netns/${lab.netns(1)}`, 'sh', '-ec', commands.join('\n')],
      env: { PATH: lab.path },
    });
    const measured = sideBySide(
      Object.fromEntries(Object.entries(readings).map(([name, commands]) => [name, onNode(commands)])),
      rounds,
    );
    return Object.entries(readings).map(
      ([name, commands]) => `| ${name} | ${commands.length} | ${measured[name].seconds.toFixed(2)} s |`,
    );
  });
}
