#include "segment.h"

#include <algorithm>
#include <array>

namespace {

// Room for IPv6's extension headers.
constexpr size_t kMostHeaderBytes = 512;

bool FinishChecksum(const VirtioHeader& header, Bytes packet) {
  if (!(header.flags & VirtioHeader::kNeedsChecksum)) return true;
  const size_t place = size_t{header.checksum_start} + header.checksum_offset;
  if (place + 2 > packet.size()) return false;
  const uint16_t checksum = Checksum(Sum(packet.subspan(header.checksum_start)));
  // To UDP, zero means that there is none.
  Put16(&packet[place], checksum == 0 ? 0xffff : checksum);
  return true;
}

// The length of the IP and transport headers together, or 0.
size_t HeadersOf(const VirtioHeader& header, View packet) {
  const size_t start = header.checksum_start;
  const int type = header.gso_type & ~VirtioHeader::kEcn;
  const bool is_udp = header.gso_type == VirtioHeader::kUdp;
  const size_t least = is_udp ? udp::kBytes : tcp::kLeastBytes;
  if (!(header.flags & VirtioHeader::kNeedsChecksum) || header.segment_bytes == 0) return 0;
  if (start < ip4::kLeastBytes || start + least > packet.size()) return 0;
  const bool is_ip4 = (is_udp || type == VirtioHeader::kTcp4) && IpVersion(&packet[0]) == 4 && ip4::HeaderBytes(&packet[0]) == start;
  const bool is_ip6 = (is_udp || type == VirtioHeader::kTcp6) && IpVersion(&packet[0]) == 6 && start >= ip6::kBytes;
  const size_t both = start + (is_udp ? udp::kBytes : tcp::HeaderBytes(&packet[start]));
  const bool fits = both >= start + least && both < packet.size() && both <= kMostHeaderBytes;
  return (is_ip4 || is_ip6) && fits ? both : 0;
}

// `header` is the large packet's, and `done` how much of its data the segments before this one had.
void MendTcp(uint8_t* header, size_t done, bool is_last) {
  Put32(header + tcp::kSequence, Get32(header + tcp::kSequence) + static_cast<uint32_t>(done));
  if (done > 0) header[tcp::kFlags] &= static_cast<uint8_t>(~tcp::kReduced);
  if (!is_last) header[tcp::kFlags] &= static_cast<uint8_t>(~(tcp::kFin | tcp::kPush));
}

}  // namespace

bool Segment(const VirtioHeader& header, Bytes packet, const std::function<void(View)>& emit) {
  if (packet.empty() || packet.size() > kLargestPacket) return false;
  if (header.gso_type == VirtioHeader::kWhole) {
    if (!FinishChecksum(header, packet)) return false;
    emit(packet);
    return true;
  }

  const size_t start = header.checksum_start, headers = HeadersOf(header, packet);
  if (headers == 0) return false;
  std::array<uint8_t, kMostHeaderBytes> model;
  std::copy_n(packet.begin(), headers, model.begin());
  const bool is_udp = header.gso_type == VirtioHeader::kUdp;
  const size_t place = is_udp ? udp::kChecksum : tcp::kChecksum;
  // The kernel left the sum of the pseudo-header there, with the whole packet's length in it.
  const uint32_t pseudo_sum = uint32_t{Get16(&model[start + place])} + Checksum(packet.size() - start);

  for (size_t done = 0, count = 0; headers + done < packet.size(); done += header.segment_bytes, count++) {
    const Bytes segment = packet.subspan(done, std::min(headers + header.segment_bytes, packet.size() - done));
    uint8_t* const transport = &segment[start];
    std::copy_n(model.begin(), headers, segment.begin());
    if (IpVersion(&model[0]) == 4) Put16(&segment[ip4::kId], Get16(&model[ip4::kId]) + count);
    SetIpLength(&segment[0], segment.size());
    if (is_udp) Put16(transport + udp::kLength, segment.size() - start);
    else MendTcp(transport, done, done + segment.size() == packet.size());
    Put16(transport + place, 0);
    const uint16_t checksum = Checksum(pseudo_sum + (segment.size() - start) + Sum(segment.subspan(start)));
    Put16(transport + place, is_udp && checksum == 0 ? 0xffff : checksum);
    emit(segment);
  }
  return true;
}
