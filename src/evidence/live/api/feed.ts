import { type Metadata, objectKey } from '../../../model/objects.ts';
import { pause, until } from '../time.ts';
import type { ApiClient } from './client.ts';
import { ApiError, hasStatus } from './errors.ts';

const PAGE_SIZE = 1000;
const LONGEST_BACKOFF_MS = 4000;

export interface Listing {
  path: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** The API server may answer from its cache. Otherwise it reads every object in etcd to apply the selectors. */
  fromCache?: boolean;
}

interface Page {
  metadata: { resourceVersion: string; continue?: string };
  items: unknown[] | null;
}

interface ApiWatchEvent {
  type: string;
  object: { metadata: Metadata; code?: number; message?: string };
}

/** Every page, each item reduced as it arrives. */
export async function listAll<Item>(
  api: ApiClient,
  { path, fromCache, ...selectors }: Listing,
  keep: (raw: unknown) => Item | undefined,
  signal: AbortSignal,
): Promise<{ items: Item[]; version: string }> {
  for (let restarts = 0; ; restarts++) {
    const items: Item[] = [];
    // Pages of different snapshots must not be mixed. If tokens keep expiring, only one whole answer can work.
    const limit = restarts < 2 ? PAGE_SIZE : undefined;
    let token: string | undefined;
    try {
      for (;;) {
        const resourceVersion = fromCache && !token ? '0' : undefined;
        const query = { ...selectors, limit, continue: token, resourceVersion };
        const page: Page = await api.json(path, { query, signal });
        if (!page?.metadata || page.items === undefined) throw new ApiError(0, 'its answer is not a Kubernetes list');
        for (const raw of page.items ?? []) {
          const item = keep(raw);
          if (item) items.push(item);
        }
        token = page.metadata.continue;
        if (!token) return { items, version: page.metadata.resourceVersion };
      }
    } catch (error) {
      if (!token || !hasStatus(error, 410)) throw error;
    }
  }
}

/** Heartbeats, and changes to fields that were not kept, leave an object the same. */
function contentOf(object: { metadata: Metadata } | undefined): string | undefined {
  return object && JSON.stringify({ ...object, metadata: { ...object.metadata, resourceVersion: undefined } });
}

/** One list, kept current by a watch. Whatever a lost watch missed is reported as changes after listing again. */
export class Feed<Item extends { metadata: Metadata }> {
  readonly objects = new Map<string, Item>();
  /** Why the objects may be out of date. */
  trouble: unknown;
  onChange: (key: string, object: Item | undefined) => void = () => {};
  private readonly api: ApiClient;
  private readonly listing: Listing;
  private readonly keep: (raw: unknown) => Item | undefined;
  private readonly signal: AbortSignal;
  private version = '';
  private watched = false;
  private listedAt = 0;
  private relisting: Promise<void> | undefined;
  private watching: Promise<void> = Promise.resolve();
  private markWatching: (() => void) | undefined;
  private endWatch: (() => void) | undefined;

  constructor(api: ApiClient, listing: Listing, keep: (raw: unknown) => Item | undefined, signal: AbortSignal) {
    this.api = api;
    this.listing = listing;
    this.keep = keep;
    this.signal = signal;
  }

  async start({ watch }: { watch: boolean }): Promise<void> {
    await this.list();
    this.watched = watch;
    if (watch) void this.follow().catch(() => {});
  }

  /** Waits for a lost watch to return. Without a watch, lists again if the last list is older than `maxAgeMs`. */
  async catchUp(maxAgeMs: number, signal: AbortSignal): Promise<void> {
    await until(this.watching, signal);
    if (this.watched || Date.now() - this.listedAt <= maxAgeMs) return;
    this.relisting ??= this.list().finally(() => {
      this.relisting = undefined;
    });
    await until(this.relisting, signal);
  }

  /** A connection that died in silence looks like a cluster at rest. A new watch brings whatever the old one missed. */
  rewatch(): void {
    if (!this.endWatch) return;
    this.expectWatch();
    this.endWatch();
  }

  private async list(): Promise<void> {
    const { items, version } = await listAll(this.api, this.listing, this.keep, this.signal);
    const present = new Map(items.map((item) => [objectKey(item), item]));
    for (const key of this.objects.keys()) if (!present.has(key)) this.apply(key, undefined);
    for (const [key, item] of present) this.apply(key, item);
    this.version = version;
    this.listedAt = Date.now();
  }

  private apply(key: string, object: Item | undefined): void {
    const known = this.objects.get(key);
    if (known ? contentOf(known) === contentOf(object) : !object) return;
    if (object) this.objects.set(key, object);
    else this.objects.delete(key);
    this.onChange(key, object);
  }

  private async follow(): Promise<void> {
    let expired = false;
    for (let failures = 0; this.watched; ) {
      this.expectWatch();
      const started = Date.now();
      try {
        if (expired) await this.list();
        expired = false;
        await this.watch();
      } catch (error) {
        this.signal.throwIfAborted();
        this.trouble = error;
        // 504 is a server that has not yet reached our version, as after a restore.
        expired ||= hasStatus(error, 410, 504);
        this.watched = !hasStatus(error, 403, 405);
      }
      this.expectWatch();
      failures = Date.now() - started > LONGEST_BACKOFF_MS ? 0 : failures + 1;
      if (this.watched) await pause(Math.min(50 * 2 ** failures, LONGEST_BACKOFF_MS), this.signal);
    }
    this.settle();
  }

  private async watch(): Promise<void> {
    this.signal.throwIfAborted();
    const { path, labelSelector, fieldSelector } = this.listing;
    const controller = new AbortController();
    const end = (): void => controller.abort(new Error('the watch could not be renewed'));
    this.endWatch = end;
    this.signal.addEventListener('abort', end, { once: true });
    try {
      await this.api.watch(
        path,
        { query: { labelSelector, fieldSelector, resourceVersion: this.version }, signal: controller.signal },
        { opened: () => this.settle(), event: (event) => this.receive(event as ApiWatchEvent) },
      );
    } finally {
      this.endWatch = undefined;
      this.signal.removeEventListener('abort', end);
    }
  }

  private expectWatch(): void {
    if (this.markWatching) return;
    this.watching = new Promise((resolve) => {
      this.markWatching = resolve;
    });
  }

  private settle(): void {
    this.trouble = undefined;
    this.markWatching?.();
    this.markWatching = undefined;
  }

  private receive({ type, object }: ApiWatchEvent): void {
    if (type === 'ERROR') throw new ApiError(object.code ?? 500, object.message ?? 'the watch failed');
    this.version = object.metadata.resourceVersion ?? this.version;
    if (type !== 'BOOKMARK') this.apply(objectKey(object), type === 'DELETED' ? undefined : this.keep(object));
  }
}
