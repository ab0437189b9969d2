// What no kube-proxy that we can run shows: releases known from their notes and source, and input that they mishandle.

import { describe, expect, it } from 'vitest';
import { parseRelease } from '../../src/dataplane/kube-proxy/config/release.ts';
import { behaviourOf } from '../../src/dataplane/kube-proxy/plan/behaviour.ts';
import { iptablesNames, nftablesNames } from '../../src/dataplane/kube-proxy/render/names.ts';
import { ServiceState } from '../../src/model/service-ports.ts';
import { endpointSlice, service } from '../support/lab/objects.ts';
import { expectationFor, filesOf } from './recordings.ts';

const behaviour = (version: string, gates = {}) => behaviourOf(parseRelease(version), gates);

function portOf(...slices) {
  const web = service('ns1/svc1', { clusterIP: '10.96.0.9', ports: [{ name: 'p80', port: 80 }] });
  const ports = [{ name: 'p80', port: 80 }];
  const state = {
    key: 'ns1/svc1',
    service: web,
    slices: slices.map((each) => endpointSlice('ns1/svc1', each, { ports })),
  };
  return new ServiceState(state.key, state.service, state.slices).ports[0];
}

it('names chains as upstream does', () => {
  const port = portOf(['10.180.0.1']);
  expect(iptablesNames(port).endpoint(port.endpoints[0])).toBe('SXIVWICOYRO3J4NJ');
  expect(nftablesNames(port).port).toBe('ULMVA6XW-ns1/svc1/tcp/p80');
  expect(nftablesNames(port).endpoint(port.endpoints[0])).toBe('5OJB2KTY-ns1/svc1/tcp/p80__10.180.0.1/80');
});

it('takes the ready one of two copies of an endpoint, in either order', () => {
  const [ready, leaving] = [['10.244.1.9'], [{ address: '10.244.1.9', ready: false, terminating: true }]];
  for (const port of [portOf(ready, leaving), portOf(leaving, ready)]) {
    expect(port.endpoints).toMatchObject([{ ready: true, terminating: false }]);
  }
});

describe('behaviour', () => {
  it('follows backports', () => {
    expect(['1.33.5', '1.33.6', '1.34.0'].map((version) => behaviour(version).filtersAfterDnat)).toEqual([
      false,
      true,
      true,
    ]);
  });

  it('of an unknown release is that of the newest known', () => {
    expect(behaviour('1.55.1-eks.2')).toEqual(behaviour('1.37.0'));
  });

  it('switches a gate that is beta but off by AllBeta, not by AllAlpha', () => {
    const hints = [{}, { AllAlpha: true }, { AllBeta: true }].map((gates) => behaviour('1.23.6', gates).zoneHints);
    expect(hints).toEqual([false, false, true]);
  });

  it('heeds a gate only while it can be set', () => {
    const off = { ProxyTerminatingEndpoints: false };
    expect(['1.27.1', '1.28.1'].map((version) => behaviour(version, off).terminatingFallback)).toEqual([false, true]);
  });
});

it('takes no endpoints from a slice that is labelled for another proxy', () => {
  const slice = endpointSlice('ns1/svc1', ['10.244.1.9']);
  const countWith = (labels) => {
    const slices = [{ ...slice, metadata: { ...slice.metadata, labels } }];
    const state = { key: 'ns1/svc1', service: service('ns1/svc1', { clusterIP: '10.96.0.9' }), slices };
    return new ServiceState(state.key, state.service, state.slices).ports[0].endpoints.length;
  };
  expect([{}, { 'service.kubernetes.io/service-proxy-name': '' }].map(countWith)).toEqual([1, 0]);
});

describe('the reshaped nftables', () => {
  async function tableOf(version: string) {
    const { expected } = await expectationFor(filesOf('nftables-1.34.3'), { overrides: { version } });
    const [{ chains, sets }] = expected.nftables;
    const rulesOf = (name: RegExp) => [...chains].flatMap(([each, { rules }]) => (name.test(each) ? rules : []));
    return { chains, sets, rulesOf };
  }

  it('translates in the service chain, and keeps endpoint chains for affinity alone', async () => {
    const { chains, sets, rulesOf } = await tableOf('1.36.0');
    expect(rulesOf(/^service-.*dns/)).toEqual([
      'meta l4proto udp dnat ip to numgen random mod 2 map { 0 : 10.244.1.21 . 5353, 1 : 10.244.2.21 . 5353 }',
    ]);
    expect([...chains.keys()].filter((name) => /^endpoint|^mark/.test(name) && !name.includes('shop/web'))).toEqual([]);
    expect(sets.get('hairpin-connections')?.elements.has('10.244.1.21 . 10.244.1.21 . udp . 5353')).toBe(true);
    expect(sets.get('hairpin-connections')?.elements.has('10.244.2.21 . 10.244.2.21 . udp . 5353')).toBe(false);
  });

  it('needs no map for one endpoint from 1.37', async () => {
    expect((await tableOf('1.37.0')).rulesOf(/^service-.*remote/)).toEqual([
      'meta l4proto tcp dnat to 10.244.3.41:8080',
    ]);
  });
});
