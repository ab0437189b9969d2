import type { Command } from 'commander';
import type { Io } from './io.ts';

export interface Subcommand<Flags = object> {
  /** Its name, arguments, flags and description. */
  define(): Command;
  /** For the help: what follows `kubectl proxy-doctor`, and what that does. */
  examples: [args: string, purpose: string][];
  /** Resolves to the exit code. */
  run(args: string[], flags: Flags, io: Io): Promise<number>;
}
