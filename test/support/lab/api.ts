import { Agent, request } from 'node:http';
import { text } from 'node:stream/consumers';
import pLimit from 'p-limit';

// biome-ignore lint/suspicious/noExplicitAny: tests reach freely into objects of every kind.
export type KubeObject = Record<string, any>;

const REQUESTS_IN_FLIGHT = 16;

/** The lab's API server, as administrator, through the socket of a `kubectl proxy`. */
export class Api {
  readonly #socketPath: string;
  readonly #agent = new Agent({ keepAlive: true });
  readonly #discovery = new Map<string, KubeObject[]>();

  constructor(socketPath: string) {
    this.#socketPath = socketPath;
  }

  request(method: string, path: string, body?: unknown, type = 'application/json'): Promise<KubeObject> {
    const payload = body === undefined ? '' : JSON.stringify(body);
    const headers = { 'content-type': type, 'content-length': Buffer.byteLength(payload) };
    return new Promise((resolve, reject) => {
      request({ socketPath: this.#socketPath, agent: this.#agent, method, path, headers }, (response) => {
        const { statusCode = 0 } = response;
        const parse = (answer: string): KubeObject => {
          if (statusCode >= 300) throw Object.assign(new Error(`${method} ${path}: ${answer}`), { statusCode });
          return answer.startsWith('{') ? JSON.parse(answer) : { text: answer };
        };
        text(response).then(parse).then(resolve, reject);
      })
        .on('error', reject)
        .end(payload);
    });
  }

  /** The object as it is now. */
  async get(object: KubeObject): Promise<KubeObject> {
    return this.request('GET', await this.#path(object));
  }

  /** For example `list('/api/v1/pods?labelSelector=app=web')`. */
  async list(path: string): Promise<KubeObject[]> {
    return (await this.request('GET', path)).items;
  }

  /** Creates or updates objects, and their `status` where they have one. Returns them as stored, in order. */
  apply(objects: KubeObject[]): Promise<KubeObject[]> {
    return this.#writeAll(objects, async (object) => {
      const path = `${await this.#path(object)}?fieldManager=lab&force=true`;
      return this.request('PATCH', path, object, 'application/apply-patch+yaml');
    });
  }

  /** Like `apply` for objects that do not exist yet, and faster. */
  create(objects: KubeObject[]): Promise<KubeObject[]> {
    return this.#writeAll(objects, async (object) =>
      this.request('POST', `${await this.#collection(object)}?fieldManager=lab`, object),
    );
  }

  /** A JSON merge patch. `subresource` is for example `/status`. */
  async patch(object: KubeObject, patch: KubeObject, subresource = ''): Promise<KubeObject> {
    return this.request('PATCH', `${await this.#path(object)}${subresource}`, patch, 'application/merge-patch+json');
  }

  /** Deletes objects with no grace period. Those already gone are no error. */
  async delete(objects: KubeObject[]): Promise<void> {
    await pLimit(REQUESTS_IN_FLIGHT).map(objects, async (object) => {
      const options = { gracePeriodSeconds: 0, propagationPolicy: 'Background' };
      await this.request('DELETE', await this.#path(object), options).catch((error) => {
        if (error.statusCode !== 404) throw error;
      });
    });
  }

  async #writeAll(objects: KubeObject[], write: (object: KubeObject) => Promise<KubeObject>): Promise<KubeObject[]> {
    const store = async (object: KubeObject): Promise<KubeObject> => {
      const stored = await write(object);
      return object.status ? this.patch(object, { status: object.status }, '/status') : stored;
    };
    const namespaces = new Map<KubeObject, KubeObject>();
    for (const object of objects.filter(({ kind }) => kind === 'Namespace')) {
      namespaces.set(object, await store(object));
      // Pods are refused until this exists, and its controller takes a moment.
      const metadata = { name: 'default', namespace: object.metadata.name };
      await this.apply([{ apiVersion: 'v1', kind: 'ServiceAccount', metadata }]);
    }
    return pLimit(REQUESTS_IN_FLIGHT).map(objects, (object) => namespaces.get(object) ?? store(object));
  }

  async #collection({ apiVersion, kind, metadata }: KubeObject): Promise<string> {
    const group = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
    if (!this.#discovery.has(group)) this.#discovery.set(group, (await this.request('GET', group)).resources);
    const resource = this.#discovery.get(group)?.find((each) => each.kind === kind && !each.name.includes('/'));
    if (!resource) throw new Error(`The API server has no ${kind} in ${apiVersion}`);
    return `${group}${resource.namespaced ? `/namespaces/${metadata.namespace ?? 'default'}` : ''}/${resource.name}`;
  }

  async #path(object: KubeObject): Promise<string> {
    return `${await this.#collection(object)}/${object.metadata.name}`;
  }
}
