/**
 * Gives a function that resolves when all that was written to the stream has been taken by its reader. In the release
 * executable only a write's own callback tells that: `writableLength` stays 0, and an empty write returns at once.
 */
export function trackWrites(stream: NodeJS.WriteStream): () => Promise<void> {
  const write = stream.write.bind(stream) as (chunk: unknown, ...rest: unknown[]) => boolean;
  const pending = new Set<Promise<void>>();
  stream.write = (chunk: unknown, ...rest: unknown[]): boolean => {
    const callback = typeof rest.at(-1) === 'function' ? (rest.pop() as (error?: Error) => void) : undefined;
    let hasRoom = true;
    const written = new Promise<void>((resolve) => {
      hasRoom = write(chunk, ...rest, (error?: Error) => {
        resolve();
        callback?.(error);
      });
    });
    pending.add(written);
    written.then(() => pending.delete(written));
    return hasRoom;
  };
  return async () => {
    await Promise.all(pending);
  };
}
