// Debian's real firewalld and ufw on a lab's host. They are unpacked, never installed, so that the machine starts
// nothing, and they run in a mount namespace in which their files lie over /usr and /etc.
import { mkdir } from 'node:fs/promises';
import { execa } from 'execa';
import { eventually } from '../lab/index.ts';
import { cached } from '../lab/install.ts';

const UNPACK = `mkdir -p debs/partial root/usr
  download="apt-get install -qqy --download-only --reinstall --no-install-recommends -o Dir::Cache::archives=$PWD/debs
    -o Debug::NoLocking=1 firewalld ufw dbus-daemon dbus-system-bus-common"
  $download || { apt-get update -qq; $download; }
  for deb in debs/*.deb; do dpkg -x "$deb" root; done
  for folder in bin sbin lib; do if [ -d root/$folder ]; then cp -a root/$folder root/usr/; fi; done
  cp root/usr/share/ufw/iptables/*.rules root/usr/share/ufw/ufw.conf root/etc/ufw/
  sed -i -E 's/^(IPT_SYSCTL|IPT_MODULES)=.*/\\1=/' root/etc/default/ufw`;

/** Kernel modules belong to the whole machine, so neither program may load or unload one. */
const enter = (root, scratch) => `mount --make-rprivate /
  for folder in usr etc; do
    mkdir ${scratch}/$folder ${scratch}/$folder.work
    mount -t overlay -o lowerdir=${root}/$folder:/$folder,upperdir=${scratch}/$folder,workdir=${scratch}/$folder.work none /$folder
  done
  for folder in /run /var/log /var/lib /tmp; do mount -t tmpfs none $folder; done
  mount --bind /bin/true "$(readlink -f /sbin/modprobe)"
  for tool in iptables ip6tables; do
    for name in $tool $tool-save $tool-restore; do ln -sf xtables-nft-multi /usr/sbin/$name; done
  done
  [ -e /usr/bin/python3 ] || ln -s "$(ls /usr/bin/python3.* | head -n 1)" /usr/bin/python3
  mkdir /run/dbus
  sed -i '/<user>/d' /usr/share/dbus-1/system.conf
  dbus-daemon --system --fork --nopidfile
  echo ready
  exec sleep 3600`;

/** Gives a function that runs a script on host `n`, with both programs at hand. */
export async function addFirewallTools(lab, n) {
  const folder = await cached('firewalls', async (target) => {
    await mkdir(target);
    await execa('sh', ['-ec', UNPACK], { cwd: target });
  });
  const name = `firewall-tools-${n}`;
  await lab.startDaemon(n, name, ['unshare', '--mount', 'sh', '-ec', enter(`${folder}/root`, await lab.scratch())]);
  await eventually(async () => {
    const log = await lab.daemonLog(name);
    if (!log.includes('ready')) throw new Error(`The firewall tools are not ready: ${log}`);
    return true;
  });
  const pid = await lab.daemonPid(n, name);
  return async (script) => (await lab.on(n, 'nsenter', ['-t', pid, '-m', '-p', 'sh', '-ec', script])).stdout;
}
