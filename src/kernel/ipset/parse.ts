// Reads `ipset save` and `ipset list`.
import { memoize } from '../../base/util.ts';
import { badLine, type Lines, lastTextLine, type Parsed, type ParseProblem } from '../parsed.ts';
import type { IpSet } from '../types.ts';

function setFamily(set: IpSet, header: string): void {
  const family = /\bfamily (inet6?)\b/.exec(header)?.[1];
  if (family) set.family = family === 'inet6' ? 'IPv6' : 'IPv4';
}

const MEMBER_PART = '(?:[\\da-f.:/-]+|[\\w-]+:[\\w/-]+)';

/** A member has one part for each that its set's type names. */
const memberPattern = memoize(({ type }: IpSet): RegExp => {
  if (!/^(hash|bitmap):(ip|net|port)(,(ip|net|port)){0,2}$/.test(type)) return /^/;
  return new RegExp(`^${type.split(',').fill(MEMBER_PART).join(',')}$`);
});

const fits = (set: IpSet, member: string): boolean => memberPattern(set).test(member);

export function parseIpsetSave(lines: Lines): Parsed<Map<string, IpSet>> {
  const sets = new Map<string, IpSet>();
  let flaw: ParseProblem | undefined;
  lines.forEach((text, line) => {
    if (text === '' || text[0] === '#') return;
    const [command, name = '', value] = text.split(' ', 3);
    const set = sets.get(name);
    if (command === 'create' && value?.includes(':')) {
      const created: IpSet = { type: value, members: new Set() };
      setFamily(created, text);
      sets.set(name, created);
    } else if (command !== 'add' || !value || (set && !fits(set, value))) {
      flaw ??= badLine(lines, line, 'an ipset command');
    } else if (set) set.members.add(value);
    else flaw ??= { line, code: 'filtered', cause: `set ${name} is never created, so lines were left out` };
  });
  return { value: sets, flaw };
}

export function parseIpsetList(lines: Lines): Parsed<Map<string, IpSet>> {
  const sets = new Map<string, IpSet>();
  let flaw: ParseProblem | undefined;
  let open: { name: string; set: IpSet; count?: number; listing: boolean } | undefined;
  const close = (line: number): void => {
    // The count includes entries that have timed out, but kube-proxy's sets have no timeouts.
    if (!open || (open.listing && (!open.name.startsWith('KUBE-') || open.set.members.size >= (open.count ?? 0))))
      return;
    flaw ??= { line, code: 'truncated', cause: `members of set ${open.name} are missing` };
  };
  lines.forEach((text, line) => {
    if (text === '' || text[0] === '#') return;
    const [, field, value = ''] = /^([A-Z][a-z ]+):(?: (.*))?$/.exec(text) ?? [];
    const member = text.split(' ', 1)[0] as string;
    if (field === 'Name') {
      close(line);
      open = { name: value, set: { type: '', members: new Set() }, listing: false };
      sets.set(value, open.set);
    } else if (open && field && !open.listing) {
      if (field === 'Type') open.set.type = value;
      if (field === 'Header') setFamily(open.set, value);
      if (field === 'Number of entries') open.count = Number(value);
      open.listing = field === 'Members';
    } else if (open?.listing && fits(open.set, member)) open.set.members.add(member);
    else flaw ??= badLine(lines, line, 'a member of a set');
  });
  close(lastTextLine(lines));
  return { value: sets, flaw };
}
