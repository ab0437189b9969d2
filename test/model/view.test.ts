import { expect, it } from 'vitest';
import { viewOf } from '../../src/model/view.ts';
import { clusterRecord, metadata } from '../support/objects.ts';

const web = { metadata: metadata('shop/web'), spec: {} };
const slice = (name, address) => ({
  metadata: metadata(`shop/${name}`, { labels: { 'kubernetes.io/service-name': 'web' } }),
  endpoints: [{ addresses: [address] }],
});
const put = (time, name, address) => ({
  time,
  kind: 'EndpointSlice',
  key: `shop/${name}`,
  object: slice(name, address),
});
const addresses = ({ slices }) =>
  slices
    .map((each) => each.endpoints[0].addresses[0])
    .sort()
    .join();

const record = clusterRecord(
  { Service: [web], EndpointSlice: [slice('a', 'a1'), slice('b', 'b1')] },
  { changes: [put(10, 'a', 'a2'), put(20, 'b', 'b2'), { time: 30, kind: 'Service', key: 'shop/web' }] },
);

it('gives the objects at the end of the span', () => {
  expect(addresses(viewOf(record, { to: 15 }).services.get('shop/web'))).toBe('a2,b1');
  expect(viewOf(record).services.get('shop/web').service).toBeUndefined();
});

it("lets a Service's slices lag separately", () => {
  const earlier = viewOf(record, { from: 5, to: 25 }).earlier.get('shop/web');
  expect(earlier.map(addresses).sort()).toEqual(['a1,b1', 'a1,b2', 'a2,b1']);
});

it('accepts no state that had ended before the span began', () => {
  expect(viewOf(record, { from: 12, to: 25 }).earlier.get('shop/web').map(addresses)).toEqual(['a2,b1']);
  expect(viewOf(record, { from: 21, to: 25 }).earlier.size).toBe(0);
});

it('remembers a Service that was deleted during the span', () => {
  expect(
    viewOf(record, { from: 25, to: 35 })
      .earlier.get('shop/web')
      .map(({ service }) => service),
  ).toEqual([web]);
});
