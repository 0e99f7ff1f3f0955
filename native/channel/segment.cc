#include "segment.h"

#include <algorithm>
#include <array>

namespace {

// Room for IPv6's extension headers.
constexpr size_t kMaxHeaderBytes = 512;

// Computes the transport checksum if the kernel left that to us. Returns false if the field lies outside the packet.
bool FinishChecksum(const VirtioHeader& header, Bytes packet) {
  if (!(header.flags & VirtioHeader::kNeedsChecksum)) return true;
  const size_t checksum_at = size_t{header.checksum_start} + header.checksum_offset;
  if (checksum_at + 2 > packet.size()) return false;
  const uint16_t checksum = Checksum(OnesComplementSum(packet.subspan(header.checksum_start)));
  // In UDP, 0 means "no checksum", so it is sent as 0xffff (RFC 768).
  Put16(&packet[checksum_at], checksum == 0 ? 0xffff : checksum);
  return true;
}

// Returns the length of the IP and transport headers together, or 0 if the virtio header does not match the packet.
size_t GsoHeaderBytes(const VirtioHeader& header, View packet) {
  const size_t start = header.checksum_start;
  const int type = header.gso_type & ~VirtioHeader::kGsoEcn;
  const bool is_udp = header.gso_type == VirtioHeader::kGsoUdp;
  const size_t min_transport_bytes = is_udp ? udp::kBytes : tcp::kMinBytes;
  if (!(header.flags & VirtioHeader::kNeedsChecksum) || header.segment_bytes == 0) return 0;
  if (start < ip4::kMinBytes || start + min_transport_bytes > packet.size()) return 0;
  const bool is_ip4 =
      (is_udp || type == VirtioHeader::kGsoTcp4) && IpVersion(&packet[0]) == 4 && ip4::HeaderBytes(&packet[0]) == start;
  const bool is_ip6 = (is_udp || type == VirtioHeader::kGsoTcp6) && IpVersion(&packet[0]) == 6 && start >= ip6::kBytes;
  const size_t header_bytes = start + (is_udp ? udp::kBytes : tcp::HeaderBytes(&packet[start]));
  const bool fits =
      header_bytes >= start + min_transport_bytes && header_bytes < packet.size() && header_bytes <= kMaxHeaderBytes;
  return (is_ip4 || is_ip6) && fits ? header_bytes : 0;
}

// Turns a copy of the large packet's TCP header into that of the segment whose payload starts at `offset`.
// Only the first segment keeps CWR, and only the last keeps FIN and PSH.
void AdjustTcpHeader(uint8_t* header, size_t offset, bool is_last) {
  Put32(header + tcp::kSequence, Get32(header + tcp::kSequence) + static_cast<uint32_t>(offset));
  if (offset > 0) header[tcp::kFlags] &= static_cast<uint8_t>(~tcp::kFlagCwr);
  if (!is_last) header[tcp::kFlags] &= static_cast<uint8_t>(~(tcp::kFlagFin | tcp::kFlagPsh));
}

}  // namespace

bool Segment(const VirtioHeader& header, Bytes packet, const std::function<void(View)>& emit) {
  if (packet.empty() || packet.size() > kMaxPacketBytes) return false;
  if (header.gso_type == VirtioHeader::kGsoNone) {
    if (!FinishChecksum(header, packet)) return false;
    emit(packet);
    return true;
  }

  const size_t start = header.checksum_start, headers = GsoHeaderBytes(header, packet);
  if (headers == 0) return false;
  std::array<uint8_t, kMaxHeaderBytes> original_headers;
  std::copy_n(packet.begin(), headers, original_headers.begin());
  const bool is_udp = header.gso_type == VirtioHeader::kGsoUdp;
  const size_t checksum_at = is_udp ? udp::kChecksum : tcp::kChecksum;
  // The checksum field holds the sum of the pseudo-header, which includes the large packet's length. Subtract that
  // length here; each segment adds its own.
  const uint32_t pseudo_sum = uint32_t{Get16(&original_headers[start + checksum_at])} + Checksum(packet.size() - start);

  for (size_t index = 0; headers + index * header.segment_bytes < packet.size(); index++) {
    const size_t offset = index * header.segment_bytes;
    const Bytes segment = packet.subspan(offset, std::min(headers + header.segment_bytes, packet.size() - offset));
    uint8_t* const transport = &segment[start];
    std::copy_n(original_headers.begin(), headers, segment.begin());
    if (IpVersion(&original_headers[0]) == 4) Put16(&segment[ip4::kId], Get16(&original_headers[ip4::kId]) + index);
    SetIpLength(&segment[0], segment.size());
    if (is_udp) Put16(transport + udp::kLength, segment.size() - start);
    else AdjustTcpHeader(transport, offset, offset + segment.size() == packet.size());
    Put16(transport + checksum_at, 0);
    const uint16_t checksum = Checksum(pseudo_sum + (segment.size() - start) + OnesComplementSum(segment.subspan(start)));
    Put16(transport + checksum_at, is_udp && checksum == 0 ? 0xffff : checksum);
    emit(segment);
  }
  return true;
}
