import type { AreaChecks } from '../../stages.ts';
import { clientResolverCheck } from './client.ts';
import { dnsEndpointsCheck } from './endpoints.ts';

export const DNS_CHECKS: AreaChecks = { cluster: [dnsEndpointsCheck], path: [clientResolverCheck] };
