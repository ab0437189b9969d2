// Sends and answers many test packets from one process, since starting one in the virtual machine takes seconds.
// `agent.mjs serve ADDRESS...` answers "SERVER CLIENT". `agent.mjs send` reads probes as JSON and prints what came back.
import dgram from 'node:dgram';
import { readFileSync } from 'node:fs';
import net from 'node:net';

const PORT = 8080;
const AT_ONCE = 24;
const socketOf = (ip, port) => (ip.includes(':') ? `[${ip}]:${port}` : `${ip}:${port}`);
const udpType = (ip) => (ip.includes(':') ? 'udp6' : 'udp4');

async function serve(addresses) {
  for (const ip of addresses) {
    const answer = (client) => `${socketOf(ip, PORT)} ${client}`;
    const udp = dgram.createSocket(udpType(ip));
    udp.on('message', (_, from) => udp.send(answer(from.address), from.port, from.address, () => {}));
    await new Promise((bound) => udp.bind(PORT, ip, bound));
    const tcp = net.createServer((socket) => socket.on('error', () => {}).end(answer(socket.remoteAddress)));
    await new Promise((bound) => tcp.listen(PORT, ip, bound));
  }
  console.log('listening');
}

function sendOne({ source, ip, port, protocol, patienceMs }, sourcePort) {
  return new Promise((resolve) => {
    const socket =
      protocol === 'TCP'
        ? net.connect({
            host: ip,
            port,
            localPort: sourcePort,
            localAddress: source ?? (ip.includes(':') ? '::' : '0.0.0.0'),
          })
        : dgram.createSocket(udpType(ip));
    let isDone = false;
    const finish = (result) => {
      if (isDone) return;
      isDone = true;
      clearTimeout(timer);
      if (protocol === 'TCP') socket.destroy();
      else socket.close();
      resolve(result);
    };
    const timer = setTimeout(() => finish('silent'), patienceMs);
    socket.on('error', (error) => finish(error.code));
    socket.on(protocol === 'TCP' ? 'data' : 'message', (data) => finish(String(data)));
    if (protocol === 'UDP') {
      const say = (error) =>
        error ? finish(error.code) : socket.send('?', (failure) => failure && finish(failure.code));
      socket.bind(sourcePort, source, () => socket.connect(port, ip, say));
    }
  });
}

/** Each probe is sent until every awaited backend has answered, and at least `least` times. */
async function send({ probes, firstPort }) {
  let nextPort = firstPort;
  const results = probes.map(() => new Set());
  const run = async (at) => {
    const probe = probes[at];
    const isAwaited = (backend) => ![...results[at]].some((result) => result.startsWith(`${backend} `));
    for (let sent = 0; sent < probe.least || (sent < probe.most && probe.awaited.some(isAwaited)); sent += 3) {
      const patienceMs = sent < probe.least ? probe.patienceMs : probe.patienceMs * 2;
      for (const result of await Promise.all([0, 1, 2].map(() => sendOne({ ...probe, patienceMs }, nextPort++))))
        results[at].add(result);
      // Silence after a long wait is a wrong prediction, and more tries would only run into the test's time limit.
      if (probe.patienceMs > 5000 && results[at].has('silent')) return;
    }
  };
  let next = 0;
  await Promise.all(
    Array.from({ length: AT_ONCE }, async () => {
      while (next < probes.length) await run(next++);
    }),
  );
  console.log(JSON.stringify(results.map((set) => [...set])));
}

const [mode, ...rest] = process.argv.slice(2);
await (mode === 'serve' ? serve(rest) : send(JSON.parse(readFileSync(0, 'utf8'))));
