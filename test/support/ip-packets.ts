// TCP and UDP packets built byte by byte, as the measure of what the data channel makes of them.
import { endianness } from "node:os";

export const flag = { fin: 1, syn: 2, reset: 4, push: 8, ack: 16, urgent: 32, echo: 64, reduced: 128 };

function sum(bytes) {
  let total = 0;
  for (let at = 0; at < bytes.length; at++) total += at % 2 === 0 ? bytes[at] * 256 : bytes[at];
  return ((total - 1) % 0xffff) + 1;
}

/** `ipWords` and `tcpWords` are how long the options are. For IPv6 the former are an extension header. */
function ipHeader({ family, ipWords, id, tos = 0, ttl = 64, fragment = 0x4000, source = 1 }, protocol, transportBytes) {
  const header = Buffer.alloc(family === 4 ? 20 + 4 * ipWords : 40 + 8 * ipWords, 1);
  if (family === 6) {
    header.writeUInt32BE((6 << 28) | (tos << 20));
    header.writeUInt16BE(header.length - 40 + transportBytes, 4);
    header.set([ipWords > 0 ? 60 : protocol, ttl, 0xfd, source], 6);
    if (ipWords > 0) header.set([protocol, ipWords - 1], 40);
    return { header, addresses: header.subarray(8, 40) };
  }
  header.set([0x45 + ipWords, tos, 0, 0, 0, 0, 0, 0, ttl, protocol, 0, 0, 10, source]);
  header.writeUInt16BE(header.length + transportBytes, 2);
  header.writeUInt16BE(id & 0xffff, 4);
  header.writeUInt16BE(fragment, 6);
  header.writeUInt16BE(0xffff - sum(header), 10);
  return { header, addresses: header.subarray(12, 20) };
}

function tcpHeader({ tcpWords, sequence, flags, port = 80, ack = 7, window = 500, option = 1 }) {
  const header = Buffer.concat([Buffer.alloc(20), Buffer.alloc(4 * tcpWords, option)]);
  header.writeUInt32BE(0x1234_0000 + port);
  header.writeUInt32BE(sequence % 2 ** 32, 4);
  header.writeUInt32BE(ack, 8);
  header.set([(5 + tcpWords) << 4, flags, window >> 8, window & 255], 12);
  return header;
}

function udpHeader({ data, port = 80, length = 8 + data.length }) {
  const header = Buffer.alloc(8);
  header.writeUInt32BE(0x1234_0000 + port);
  header.writeUInt16BE(length, 4);
  return header;
}

const transports = {
  tcp: { protocol: 6, checksumAt: 16, headerOf: tcpHeader, virtioType: { 4: 1, 6: 4 } },
  udp: { protocol: 17, checksumAt: 6, headerOf: udpHeader, virtioType: { 4: 5, 6: 5 } },
};

/** With `isPartial`, its checksum is left for a device to finish. */
export function ipPacket(fields, isPartial = false) {
  const { protocol, checksumAt, headerOf } = transports[fields.transport];
  const transport = Buffer.concat([headerOf(fields), fields.data]);
  const { header, addresses } = ipHeader(fields, protocol, transport.length);
  const pseudo = Buffer.from([...addresses, 0, protocol, transport.length >> 8, transport.length & 255]);
  const checksum = 0xffff - sum(Buffer.concat([pseudo, transport])) || (fields.transport === "udp" ? 0xffff : 0);
  transport.writeUInt16BE(fields.checksum ?? (isPartial ? sum(pseudo) : checksum), checksumAt);
  return Buffer.concat([header, transport]);
}

/** As a TUN device has it when it holds several segments. */
export function largePacket(fields) {
  const { checksumAt, headerOf, virtioType } = transports[fields.transport];
  const packet = ipPacket(fields, true);
  const headers = packet.length - fields.data.length;
  const virtio = Buffer.from([1, virtioType[fields.family], ...Array(8).fill(0)]);
  for (const [place, value] of [headers, fields.segmentBytes, headers - headerOf(fields).length, checksumAt].entries())
    virtio[`writeUInt16${endianness()}`](value, 2 + 2 * place);
  return Buffer.concat([virtio, packet]);
}

/** The fields of each segment that a network card would make of it. */
export function segmentsOf(fields) {
  const { data, segmentBytes, id, sequence, flags } = fields;
  const count = Math.ceil(data.length / segmentBytes);
  return Array.from({ length: count }, (_, place) => ({
    ...fields,
    id: id + place,
    sequence: sequence + place * segmentBytes,
    flags: flags & ~(place > 0 ? flag.reduced : 0) & ~(place < count - 1 ? flag.fin | flag.push : 0),
    data: data.subarray(place * segmentBytes, (place + 1) * segmentBytes),
  }));
}
