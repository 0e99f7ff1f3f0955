// The headers that segmenting and coalescing read and write.
#pragma once

#include "bytes.h"

// What a TUN device puts before each packet, in this machine's byte order. The kernel's own definition is not C++.
struct VirtioHeader {
  static constexpr uint8_t kNeedsChecksum = 1;
  static constexpr uint8_t kWhole = 0, kTcp4 = 1, kTcp6 = 4, kUdp = 5, kEcn = 0x80;

  uint8_t flags = 0;
  uint8_t gso_type = kWhole;
  uint16_t header_bytes = 0;
  uint16_t segment_bytes = 0;
  uint16_t checksum_start = 0;
  uint16_t checksum_offset = 0;
};
static_assert(sizeof(VirtioHeader) == 10);

// Of which protocols a TUN device gives and takes several packets as one.
struct TunOffloads {
  bool tcp, udp;
};

constexpr size_t kLargestPacket = 65535;

namespace ip4 {
constexpr size_t kLeastBytes = 20, kLength = 2, kId = 4, kFragment = 6, kProtocol = 9, kChecksum = 10, kSource = 12;
constexpr uint16_t kDontFragment = 0x4000;
inline size_t HeaderBytes(const uint8_t* packet) { return (packet[0] & 0xfu) * 4; }
}  // namespace ip4

namespace ip6 {
constexpr size_t kBytes = 40, kLength = 4, kNextHeader = 6, kSource = 8;
}

namespace tcp {
constexpr size_t kLeastBytes = 20, kSequence = 4, kAck = 8, kOffset = 12, kFlags = 13, kWindow = 14, kChecksum = 16,
                 kUrgent = 18;
constexpr uint8_t kFin = 0x01, kPush = 0x08, kAcks = 0x10, kEcho = 0x40, kReduced = 0x80;
inline size_t HeaderBytes(const uint8_t* header) { return static_cast<size_t>(header[kOffset] >> 4) * 4; }
}  // namespace tcp

namespace udp {
constexpr size_t kBytes = 8, kLength = 4, kChecksum = 6;
}

inline int IpVersion(const uint8_t* packet) { return packet[0] >> 4; }

// Also mends an IPv4 header's checksum.
inline void SetIpLength(uint8_t* packet, size_t length) {
  if (IpVersion(packet) == 6) return Put16(packet + ip6::kLength, length - ip6::kBytes);
  Put16(packet + ip4::kLength, length);
  Put16(packet + ip4::kChecksum, 0);
  Put16(packet + ip4::kChecksum, Checksum(Sum({packet, ip4::HeaderBytes(packet)})));
}
