// The names that a command line could use: the cluster's, or with --from and --demo the saved evidence's.
import { kubectlRows } from '../../evidence/live/names.ts';
import { objectKey } from '../../model/objects.ts';
import { viewOf } from '../../model/view.ts';
import { openSaved } from '../evidence.ts';
import type { Io } from '../io.ts';
import type { NameKind, TypedFlags } from './candidates.ts';

/** The shell has not expanded the line yet. */
function expandHome(path: string, { env }: Io): string {
  return path.replace(/^(~|\$HOME)(?=\/)/, () => env.HOME ?? '');
}

async function savedNames(kind: NameKind, flags: TypedFlags, io: Io): Promise<string[]> {
  const from = flags.get('--from')?.map((path) => expandHome(path, io));
  const source = await openSaved({ from, demo: flags.has('--demo') });
  const { objects } = viewOf(await source.cluster());
  await source.close();
  if (kind === 'nodes') return source.savedNodes ?? [];
  if (kind === 'namespaces') return objects.Service.map(({ metadata }) => metadata.namespace ?? 'default');
  const namespace = flags.get('--namespace')?.at(-1);
  return (kind === 'pods' ? objects.Pod : objects.Service).flatMap((object) => {
    if (namespace === undefined) return objectKey(object);
    return object.metadata.namespace === namespace ? object.metadata.name : [];
  });
}

async function liveNames({ kind, flags, typed }: NameQuery, passedOn: string[], io: Io): Promise<string[]> {
  const connection = [...flags]
    .filter(([flag]) => flag === '--namespace' || passedOn.includes(flag))
    .flatMap(([flag, values]) =>
      values.length > 0 ? values.map((value) => `${flag}=${expandHome(value, io)}`) : flag,
    );
  const rows = (...args: string[]): Promise<string[][]> => kubectlRows([...args, ...connection], io.env, io.signal);
  if (kind === 'contexts') return (await rows('config', 'get-contexts', '-o', 'name')).flat();
  if (kind === 'clusters' || kind === 'users') return (await rows('config', `get-${kind}`)).slice(1).flat();
  if (kind === 'pods' && typed.includes('/') && !/^(pods?|po)\//.test(typed)) {
    const [, namespace, workload] = /^(?:(?!deploy(?:ment)?s?\/)([\w-]+)\/)?(deploy(?:ment)?s?\/)?/.exec(typed) ?? [];
    // The later --namespace wins.
    const args = ['get', workload ? 'deployments' : 'pods', '--no-headers', ...connection];
    const found = await kubectlRows(namespace ? [...args, `--namespace=${namespace}`] : args, io.env, io.signal);
    return found.map(([name]) => `${namespace ? `${namespace}/` : ''}${workload ?? ''}${name}`);
  }
  const everywhere = kind === 'services' && !flags.has('--namespace');
  const [near, all] = await Promise.all([
    rows('get', kind, '--no-headers'),
    everywhere ? rows('get', kind, '--no-headers', '--all-namespaces') : [],
  ]);
  return [
    ...near.map(([name = '']) => (kind === 'pods' ? `pod/${name}` : name)),
    ...all.map(([namespace, name]) => `${namespace}/${name}`),
  ];
}

interface NameQuery {
  kind: NameKind;
  flags: TypedFlags;
  /** The start of the name, as typed so far. */
  typed: string;
}

/** `passedOn` lists the flags that kubectl should get too. */
export async function lookUpNames({ kind, flags, typed }: NameQuery, passedOn: string[], io: Io): Promise<string[]> {
  const saved = (flags.has('--from') || flags.has('--demo')) && !['contexts', 'clusters', 'users'].includes(kind);
  const names = saved
    ? await savedNames(kind, flags, io).catch(() => [])
    : await liveNames({ kind, flags, typed }, passedOn, io);
  // A shell inserts a candidate as it is, so a name that it would act on is not offered.
  return [...new Set(names)].filter((name) => /^\w[\w.:/@+-]*$/.test(name)).sort();
}
