// The expressions and statements of nft's JSON, in its own text. These throw on JSON of another shape.

// biome-ignore lint/suspicious/noExplicitAny: the shape is checked by use, and the caller catches what does not fit.
export type Json = any;

export function listOf(value: Json): Json[] {
  return value === undefined || value === null ? [] : Array.isArray(value) ? value : [value];
}

const UNQUALIFIED_META = /^[io]if(name|group)?$/;
const OPERATORS = ['&', '|', '^', '<<', '>>'];

/** How the values that are compared with an expression are printed. */
type ValueStyle = 'plain' | 'mark' | 'quoted';

function styleOf(expression: Json): ValueStyle {
  const operands = expression?.['&'] ?? expression?.['|'] ?? expression?.['^'];
  const key = (expression?.meta ?? expression?.ct)?.key;
  if (operands) return styleOf(operands[0]);
  return key === 'mark' ? 'mark' : /^[io]if(name)?$/.test(key) ? 'quoted' : 'plain';
}

export function spellExpression(expression: Json, style: ValueStyle = 'plain'): string {
  const spell = (inner: Json): string => spellExpression(inner, style);
  if (typeof expression === 'number' && style === 'mark') return `0x${expression.toString(16).padStart(8, '0')}`;
  if (typeof expression === 'boolean') return expression ? 'exists' : 'missing';
  if (typeof expression === 'string' && style === 'quoted' && expression[0] !== '@') return `"${expression}"`;
  if (typeof expression !== 'object') return expression.toString();
  if (Array.isArray(expression)) return expression.map(spell).join(',');
  const [kind, body] = Object.entries<Json>(expression)[0] as [string, Json];
  if (OPERATORS.includes(kind)) return body.map(spell).join(` ${kind} `);
  switch (kind) {
    case 'payload':
      return body.base ? `@${body.base},${body.offset},${body.len}` : `${body.protocol} ${body.field}`;
    case 'meta':
      return UNQUALIFIED_META.test(body.key) ? body.key : `meta ${body.key}`;
    case 'ct':
      return ['ct', body.dir, body.family, body.key].filter(Boolean).join(' ');
    case 'fib':
      return `fib ${listOf(body.flags).join(' . ')} ${body.result}`;
    case 'numgen':
      return `numgen ${body.mode} mod ${body.mod}${body.offset ? ` offset ${body.offset}` : ''}`;
    case 'concat':
      return body.map(spell).join(' . ');
    case 'prefix':
      return `${body.addr}/${body.len}`;
    case 'range':
      return body.map(spell).join('-');
    case 'elem':
      return spell(body.val);
    case 'set':
      return `{ ${listOf(body)
        .map((item) => listOf(item).map(spell).join(' : '))
        .join(', ')} }`;
    case 'map':
    case 'vmap':
      return `${spellExpression(body.key)} ${kind} ${spellExpression(body.data, styleOf(body.key))}`;
    case 'jump':
    case 'goto':
      return `${kind} ${body.target}`;
    default:
      return kind;
  }
}

function spellMatch({ op, left, right }: Json): string {
  const style = styleOf(left);
  const isImplied = op === 'in' || (op === '==' && !OPERATORS.some((operator) => left[operator]));
  return [spellExpression(left, style), ...(isImplied ? [] : [op]), spellExpression(right, style)].join(' ');
}

function spellNat(kind: string, body: Json): string {
  const { addr, port, family, flags } = body ?? {};
  const address = addr === undefined ? '' : spellExpression(addr);
  const bracketed = typeof addr === 'string' && addr.includes(':') && port !== undefined ? `[${addr}]` : address;
  const to = bracketed + (port === undefined ? '' : `:${spellExpression(port)}`);
  const mapsPorts = addr?.map && port === undefined && address.slice(address.indexOf(' map ')).includes(' . ');
  return [kind, family, mapsPorts && 'addr . port', to && `to ${to}`, listOf(flags).join(',')]
    .filter(Boolean)
    .join(' ');
}

export function spellStatement(statement: Json, family: string): string {
  const [kind, body] = Object.entries<Json>(statement)[0] as [string, Json];
  switch (kind) {
    case 'match':
      return spellMatch(body);
    case 'counter':
      return typeof body === 'string'
        ? `counter name "${body}"`
        : `counter packets ${body?.packets ?? 0} bytes ${body?.bytes ?? 0}`;
    case 'mangle':
      return `${spellExpression(body.key)} set ${spellExpression(body.value, styleOf(body.key))}`;
    case 'set':
      return `${body.op} ${body.set} { ${spellExpression(body.elem)} }`;
    case 'dnat':
    case 'snat':
    case 'masquerade':
    case 'redirect':
      return spellNat(kind, body);
    case 'reject': {
      const isDefault =
        !body?.type || (body.expr === 'port-unreachable' && (family !== 'inet' || body.type === 'icmpx'));
      return isDefault ? 'reject' : ['reject with', body.type, body.expr].filter(Boolean).join(' ');
    }
    case 'limit':
      return `limit rate ${body.inv ? 'over ' : ''}${body.rate}/${body.per}`;
    case 'log':
      return body?.prefix ? `log prefix "${body.prefix}"` : 'log';
    case 'xt':
      return ['xt', body?.type ?? 'match', body?.name ?? 'unknown'].join(' ');
    default:
      return spellExpression(statement);
  }
}
