// kube-proxy's configuration and command line: only the values that can name something are replaced.
import type { Names } from './names.ts';

const HOST_FLAG = '(?:hostname-?override|node-name|master|server)';
const HOST_VALUE = new RegExp(`(${HOST_FLAG}["']?(?::[ \\t]*|=| +)["']?)([\\w.-]+)(?![\\w.:-])`, 'gi');
const PATH_OR_URL = /(?<=^|[\s"'=>]|:\/)\/[\w.@/-]+/g;

export function redactSettings(text: string, names: Names): string {
  const named = text
    .replace(/(^|[ \t])#.*$/gm, '')
    .replace(
      HOST_VALUE,
      (_, flag: string, host: string) => flag + (/^[\d.]+$/.test(host) ? host : names.name(host.toLowerCase())),
    )
    .replace(PATH_OR_URL, (path) => (/^\/[\d.]+$/.test(path) ? path : names.name(path)));
  return names.addresses.inText(named);
}

export function redactArguments(args: string[], names: Names): string[] {
  const takesHost = new RegExp(`^--${HOST_FLAG}$`, 'i');
  return args.map((arg, index) =>
    takesHost.test(args[index - 1] ?? '') ? names.name(arg.toLowerCase()) : redactSettings(arg, names),
  );
}
