// The virtio, IP, TCP and UDP headers, as far as the data channel needs them.
#pragma once

#include "bytes.h"

// `struct virtio_net_hdr`, which a TUN device with IFF_VNET_HDR puts before each packet, in host byte order.
// It is repeated here because <linux/virtio_net.h> does not compile as C++.
struct VirtioHeader {
  static constexpr uint8_t kNeedsChecksum = 1;
  static constexpr uint8_t kGsoNone = 0, kGsoTcp4 = 1, kGsoTcp6 = 4, kGsoUdp = 5, kGsoEcn = 0x80;

  uint8_t flags = 0;
  uint8_t gso_type = kGsoNone;
  uint16_t header_bytes = 0;     // hdr_len: the IP and transport headers.
  uint16_t segment_bytes = 0;    // gso_size: the payload of each segment.
  uint16_t checksum_start = 0;   // csum_start: where the transport header starts.
  uint16_t checksum_offset = 0;  // csum_offset: where its checksum field is, from there.
};
static_assert(sizeof(VirtioHeader) == 10);

// The segmentation offloads that a TUN device has accepted: TSO for TCP, and USO for UDP.
struct TunOffloads {
  bool tcp, udp;
};

constexpr size_t kMaxPacketBytes = 65535;

// In these namespaces, a constant that is named for a field is its offset in the header.
namespace ip4 {
constexpr size_t kMinBytes = 20, kTrafficClass = 1, kLength = 2, kId = 4, kFragment = 6, kProtocol = 9, kChecksum = 10,
                 kSource = 12, kDestination = 16;
constexpr uint16_t kDontFragment = 0x4000, kMoreFragments = 0x2000, kFragmentOffset = 0x1fff;
inline size_t HeaderBytes(const uint8_t* packet) { return (packet[0] & 0xfu) * 4; }
}  // namespace ip4

namespace ip6 {
constexpr size_t kBytes = 40, kLength = 4, kNextHeader = 6, kSource = 8;
}

namespace tcp {
constexpr size_t kMinBytes = 20, kSequence = 4, kAckNumber = 8, kOffset = 12, kFlags = 13, kWindow = 14, kChecksum = 16,
                 kUrgent = 18;
constexpr uint8_t kFlagFin = 0x01, kFlagPsh = 0x08, kFlagAck = 0x10, kFlagEce = 0x40, kFlagCwr = 0x80;
inline size_t HeaderBytes(const uint8_t* header) { return static_cast<size_t>(header[kOffset] >> 4) * 4; }
}  // namespace tcp

namespace udp {
constexpr size_t kBytes = 8, kLength = 4, kChecksum = 6;
}

inline int IpVersion(const uint8_t* packet) { return packet[0] >> 4; }

// Writes the length field for a packet of `length` bytes in all. For IPv4, also recomputes the header checksum.
inline void SetIpLength(uint8_t* packet, size_t length) {
  if (IpVersion(packet) == 6) return Put16(packet + ip6::kLength, length - ip6::kBytes);
  Put16(packet + ip4::kLength, length);
  Put16(packet + ip4::kChecksum, 0);
  Put16(packet + ip4::kChecksum, Checksum(OnesComplementSum({packet, ip4::HeaderBytes(packet)})));
}

// Sets an IPv4 packet's ECN field to "congestion experienced" (RFC 3168). Returns false if its sender does not use ECN.
inline bool MarkCongestion(Bytes packet) {
  constexpr uint8_t kEcn = 3;
  if ((packet[ip4::kTrafficClass] & kEcn) == 0) return false;
  packet[ip4::kTrafficClass] |= kEcn;
  SetIpLength(packet.data(), Get16(&packet[ip4::kLength]));
  return true;
}
