import { existsSync } from 'node:fs';
import { copyFile, mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { execa } from 'execa';
import { eventually } from './eventually.ts';
import { cached, SYSTEM_PATH } from './install.ts';
import type { Lab } from './lab.ts';
import { connectNode } from './network.ts';

const NINE_P = 'mount -t 9p -o trans=virtio,version=9p2000.L,msize=524288';
/** Wide vector instructions are slow to emulate, and programs use them wherever they exist. */
const CPU = 'qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16';
/** With programs at fixed addresses, QEMU reuses its translations and each starts several times faster. */
const QUICK_KERNEL = 'norandmaps nokaslr mitigations=off init_on_alloc=0 audit=0 apparmor=0 lsm=capability';

const initScript = (modules: string[]): string => `#!/bin/busybox sh
${modules.map((module) => `/bin/busybox insmod /${basename(module)}`).join('\n')}
/bin/busybox ${NINE_P},cache=loose,ro root /host
/bin/busybox mount -t devtmpfs dev /host/dev
/bin/busybox mkdir -p "/host$LAB_STATE"
/bin/busybox ${NINE_P} state "/host$LAB_STATE"
exec /bin/busybox switch_root /host /bin/bash "$LAB_STATE/scripts/guest.sh"
`;

/** Unpacks Debian's kernel, and makes a RAM disk that mounts this machine's files as the root. */
export function installGuest(): Promise<string> {
  return cached('vm', async (folder) => {
    await mkdir(`${folder}/initrd/bin`, { recursive: true });
    await mkdir(`${folder}/initrd/host`);
    const run = execa({ cwd: folder, env: { PATH: SYSTEM_PATH } });
    await run`apt-get update -qq`;
    const version = /Depends: linux-image-(\S+)/.exec((await run`apt-cache depends linux-image-amd64`).stdout)?.[1];
    if (!version) throw new Error("apt does not know Debian's kernel, linux-image-amd64");
    await run`apt-get download -qq linux-image-${version}`;
    const [archive] = (await readdir(folder)).filter((file) => file.endsWith('.deb'));
    await run`dpkg -x ${archive} .`;
    await rm(`${folder}/${archive}`);
    await run`depmod -b ${folder} ${version}`;
    await copyFile(`${folder}/boot/vmlinuz-${version}`, `${folder}/vmlinuz`);
    await copyFile('/bin/busybox', `${folder}/initrd/bin/busybox`);
    const { stdout } = await run`modprobe -d ${folder} -S ${version} --show-depends -a virtio_pci 9pnet_virtio 9p`;
    const modules = [...new Set(stdout.match(/\/\S+/g))];
    for (const module of modules) await copyFile(module, `${folder}/initrd/${basename(module)}`);
    await writeFile(`${folder}/initrd/init`, initScript(modules), { mode: 0o755 });
    await run`sh -c ${'cd initrd && find . | cpio --quiet -o -H newc >../initrd.cpio'}`;
  });
}

/** A host with a kernel of its own, which has IPVS and SCTP. It sees this machine's files read-only. */
export async function addVm(lab: Lab, n: number): Promise<void> {
  const guest = await installGuest();
  const dir = `${lab.dir}/node-${n}`;
  await mkdir(dir);
  await execa('mkfifo', [`${dir}/serial.in`, `${dir}/serial.out`]);
  await lab.sh('cp', `ip tuntap add node${n} mode tap`);
  const settings = `LAB_HOST=node-${n} LAB_STATE=${lab.dir} LAB_MODULES=${guest}/lib/modules`;
  const mac = `52:54:00:00:00:${n.toString(16).padStart(2, '0')}`;
  const qemu = [
    ['qemu-system-x86_64', '-accel', 'tcg', '-cpu', CPU, '-m', '2048', '-no-reboot'],
    ['-display', 'none', '-vga', 'none', '-monitor', 'none', '-serial', 'stdio', '-serial', `pipe:${dir}/serial`],
    ['-kernel', `${guest}/vmlinuz`, '-initrd', `${guest}/initrd.cpio`],
    ['-append', `console=ttyS0 quiet panic=-1 no_timer_check ${QUICK_KERNEL} ${settings}`],
    ['-virtfs', 'local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap'],
    ['-virtfs', `local,path=${lab.dir},mount_tag=state,security_model=none`],
    ['-nic', `tap,ifname=node${n},script=no,downscript=no,model=virtio-net-pci,mac=${mac}`],
  ];
  await lab.startDaemon('cp', `vm-${n}`, qemu.flat());
  await eventually(() => existsSync(`${dir}/booted`), { timeout: 400_000 });
  await connectNode(lab, n);
}
