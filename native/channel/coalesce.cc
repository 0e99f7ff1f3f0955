#include "coalesce.h"

#include <netinet/in.h>

namespace {

uint8_t ProtocolOf(View packet) { return packet[IpVersion(&packet[0]) == 4 ? ip4::kProtocol : ip6::kNextHeader]; }

// The sum of the pseudo-header that TCP and UDP checksums cover (RFC 768; for IPv6, RFC 8200, section 8.1).
uint32_t PseudoHeaderSum(View packet, size_t transport_bytes) {
  const View addresses = IpVersion(&packet[0]) == 4 ? packet.subspan(ip4::kSource, 8) : packet.subspan(ip6::kSource, 32);
  return OnesComplementSum(addresses) + ProtocolOf(packet) + static_cast<uint32_t>(transport_bytes);
}

// Returns the length of the IP header, or 0 if the packet may not be merged: it is a fragment, has IPv4 options, or its
// length field is wrong.
size_t IpHeaderBytes(View packet) {
  if (packet.size() < ip4::kMinBytes + udp::kBytes || packet.size() > kMaxPacketBytes) return 0;
  const uint8_t* const ip = packet.data();
  if (IpVersion(ip) == 6) return ip6::kBytes + Get16(ip + ip6::kLength) == packet.size() ? ip6::kBytes : 0;
  // IPv4's options may change on the way, and a source route changes the pseudo-header.
  const bool is_plain = IpVersion(ip) == 4 && ip4::HeaderBytes(ip) == ip4::kMinBytes;
  const bool is_whole = (Get16(ip + ip4::kFragment) & ~ip4::kDontFragment) == 0 && Get16(ip + ip4::kLength) == packet.size();
  return is_plain && is_whole ? ip4::kMinBytes : 0;
}

// A merged packet gets new checksums. Without this check, a damaged segment would come out as a good one.
bool HasValidChecksums(View packet, size_t ip_bytes) {
  if (IpVersion(&packet[0]) == 4 && Checksum(OnesComplementSum(packet.first(ip_bytes))) != 0) return false;
  return Checksum(PseudoHeaderSum(packet, packet.size() - ip_bytes) + OnesComplementSum(packet.subspan(ip_bytes))) == 0;
}

// Returns the length of the TCP header, or 0 unless the segment has a payload, ACK, and no other flag but PSH and ECE.
size_t TcpHeaderBytes(View transport) {
  if (transport.size() < tcp::kMinBytes) return 0;
  const size_t bytes = tcp::HeaderBytes(&transport[0]);
  const bool is_ordinary = (transport[tcp::kFlags] & ~(tcp::kFlagPsh | tcp::kFlagEce)) == tcp::kFlagAck;
  return is_ordinary && bytes >= tcp::kMinBytes && bytes < transport.size() ? bytes : 0;
}

// Returns the length of the UDP header, or 0 unless the datagram has a payload, a checksum and the right length.
size_t UdpHeaderBytes(View transport) {
  const bool is_whole = transport.size() > udp::kBytes && Get16(&transport[udp::kLength]) == transport.size();
  return is_whole && Get16(&transport[udp::kChecksum]) != 0 ? udp::kBytes : 0;
}

}  // namespace

Coalescer::Layout Coalescer::LayoutOf(View packet) const {
  const size_t ip_bytes = IpHeaderBytes(packet);
  if (ip_bytes == 0) return {};
  const View transport = packet.subspan(ip_bytes);
  const bool is_tcp = offloads_.tcp && ProtocolOf(packet) == IPPROTO_TCP;
  const bool is_udp = offloads_.udp && ProtocolOf(packet) == IPPROTO_UDP;
  if (!is_tcp && !is_udp) return {};
  const size_t transport_header_bytes = is_tcp ? TcpHeaderBytes(transport) : UdpHeaderBytes(transport);
  if (transport_header_bytes == 0 || !HasValidChecksums(packet, ip_bytes)) return {};
  return {ip_bytes, ip_bytes + transport_header_bytes, is_udp};
}

bool Coalescer::HasPushFlag(View packet) const {
  return !layout_.is_udp && (packet[layout_.ip_bytes + tcp::kFlags] & tcp::kFlagPsh) != 0;
}

bool Coalescer::IsNextSegment(View packet) const {
  const size_t start = layout_.ip_bytes, headers = layout_.header_bytes;
  const auto same = [&](size_t from, size_t to) { return std::memcmp(&packet[from], &first_[from], to - from) == 0; };
  // The IP headers may differ only in length and checksum, and IPv4's id must count up by one.
  const bool same_ip = IpVersion(&first_[0]) == 6
                           ? same(0, ip6::kLength) && same(ip6::kNextHeader, start)
                           : same(0, ip4::kLength) && same(ip4::kFragment, ip4::kChecksum) && same(ip4::kSource, start) &&
                                 Get16(&packet[ip4::kId]) == static_cast<uint16_t>(Get16(&first_[ip4::kId]) + segments_);
  const bool fits = packet.size() <= first_.size() && total_bytes_ + packet.size() - headers <= kMaxPacketBytes;
  if (!same_ip || !fits) return false;
  if (layout_.is_udp) return same(start, start + udp::kLength);
  // The TCP headers may differ only in sequence number, PSH and checksum.
  const uint32_t expected = Get32(&first_[start + tcp::kSequence]) + static_cast<uint32_t>(total_bytes_ - headers);
  return same(start, start + tcp::kSequence) && Get32(&packet[start + tcp::kSequence]) == expected &&
         same(start + tcp::kAckNumber, start + tcp::kFlags) &&
         (packet[start + tcp::kFlags] & ~tcp::kFlagPsh) == first_[start + tcp::kFlags] &&
         same(start + tcp::kWindow, start + tcp::kChecksum) && same(start + tcp::kUrgent, headers);
}

void Coalescer::Add(Bytes packet) {
  const Layout layout = LayoutOf(packet);
  if (segments_ > 0 && layout == layout_ && IsNextSegment(packet)) return Append(packet);
  Flush();
  first_ = packet;
  layout_ = layout;
  total_bytes_ = packet.size();
  segments_ = 1;
  iovecs_[1] = {packet.data(), packet.size()};
  if (layout.header_bytes == 0 || HasPushFlag(packet)) Flush();
}

void Coalescer::Append(Bytes packet) {
  const Bytes data = packet.subspan(layout_.header_bytes);
  segments_++;
  iovecs_[segments_] = {data.data(), data.size()};
  total_bytes_ += data.size();
  if (HasPushFlag(packet)) first_[layout_.ip_bytes + tcp::kFlags] |= tcp::kFlagPsh;
  // Only the last segment may have PSH, or be shorter than the first.
  if (HasPushFlag(packet) || packet.size() < first_.size() || segments_ + 1 == iovecs_.size()) Flush();
}

void Coalescer::Flush() {
  if (segments_ == 0) return;
  VirtioHeader header;
  if (segments_ > 1) {
    const uint8_t tcp_type = IpVersion(&first_[0]) == 4 ? VirtioHeader::kGsoTcp4 : VirtioHeader::kGsoTcp6;
    header = {.flags = VirtioHeader::kNeedsChecksum,
              .gso_type = layout_.is_udp ? VirtioHeader::kGsoUdp : tcp_type,
              .header_bytes = static_cast<uint16_t>(layout_.header_bytes),
              .segment_bytes = static_cast<uint16_t>(first_.size() - layout_.header_bytes),
              .checksum_start = static_cast<uint16_t>(layout_.ip_bytes),
              .checksum_offset = static_cast<uint16_t>(layout_.is_udp ? udp::kChecksum : tcp::kChecksum)};
    SetIpLength(&first_[0], total_bytes_);
    const size_t transport_bytes = total_bytes_ - layout_.ip_bytes;
    if (layout_.is_udp) Put16(&first_[layout_.ip_bytes + udp::kLength], transport_bytes);
    // With kNeedsChecksum, the kernel expects the sum of the pseudo-header in the checksum field.
    Put16(&first_[layout_.ip_bytes + header.checksum_offset], Fold(PseudoHeaderSum(first_, transport_bytes)));
  }
  iovecs_[0] = {&header, sizeof header};
  write_(std::span(iovecs_).first(1 + segments_));
  segments_ = 0;
}
