import recording from './recording.json' with { type: 'json' };

/** A real broken cluster, by file name. `npm run record-demo` records it anew. */
export const DEMO_FILES: Record<string, string> = recording;
