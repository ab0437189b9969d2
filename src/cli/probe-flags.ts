import { type Command, InvalidArgumentError, Option } from 'commander';
import { DoctorError } from '../base/errors.ts';

export interface ProbeFlags {
  probe?: boolean;
  probeImage?: string;
}

function imageName(value: string): string {
  if (!/^\S+$/.test(value)) throw new InvalidArgumentError('It is not an image name.');
  return value;
}

export function addProbeFlags(command: Command, description: string, conflicts: string[] = []): Command {
  return command
    .addOption(new Option('--probe', description).conflicts(conflicts))
    .option(
      '--probe-image <image>',
      "the probe pods' image, which needs BusyBox (default: the Kubernetes project's)",
      imageName,
    );
}

export function probeOptionsOf({ probe, probeImage }: ProbeFlags): ProbeFlags {
  if (probeImage !== undefined && !probe) throw new DoctorError('usage', '--probe-image needs --probe');
  return { probe, probeImage };
}
