import { stringify } from 'yaml';
import { executableName, type Target } from './targets.ts';

export interface Archive {
  target: Target;
  name: string;
  sha256: string;
}

const DESCRIPTION = `Finds out, with proof, why a client cannot reach a Service. It follows the
connection through DNS, NetworkPolicy, kube-proxy's rules, firewalls, routes and
tunnels to the backend's socket and back. It names the hop that fails, and
prints the fix. With --probe it also sends test packets.
`;

const CAVEATS = `To read a node, this plugin runs a short-lived pod on the node's network with
the NET_ADMIN and NET_RAW capabilities. For the roles that this needs, run:
  kubectl proxy-doctor rbac
Shell completion is set up separately:
  kubectl proxy-doctor completion --help
`;

const PLUGIN_NAME = 'proxy-doctor';

/** krew's index takes a manifest only under the plugin's own name. */
export const INDEX_FILE = `${PLUGIN_NAME}.yaml`;

export function krewManifest(version: string, downloadUrl: string, archives: Archive[]): string {
  const base = downloadUrl.replaceAll('{version}', version).replace(/\/$/, '');
  const plugin = {
    apiVersion: 'krew.googlecontainertools.github.com/v1alpha2',
    kind: 'Plugin',
    metadata: { name: PLUGIN_NAME },
    spec: {
      version: `v${version}`,
      homepage: base.includes('/releases/') ? base.slice(0, base.indexOf('/releases/')) : new URL(base).origin,
      shortDescription: 'Find out why a client cannot reach a Service',
      description: DESCRIPTION,
      caveats: CAVEATS,
      platforms: archives.map(({ target, name, sha256 }) => ({
        selector: { matchLabels: target },
        uri: `${base}/${name}`,
        sha256,
        bin: executableName(target),
      })),
    },
  };
  return `# Written by \`npm run release\`.\n${stringify(plugin, { lineWidth: 0 })}`;
}
