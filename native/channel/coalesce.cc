#include "coalesce.h"

#include <netinet/in.h>

namespace {

uint8_t ProtocolOf(View packet) { return packet[IpVersion(&packet[0]) == 4 ? ip4::kProtocol : ip6::kNextHeader]; }

uint32_t PseudoSum(View packet, size_t transport_bytes) {
  const View addresses = IpVersion(&packet[0]) == 4 ? packet.subspan(ip4::kSource, 8) : packet.subspan(ip6::kSource, 32);
  return Sum(addresses) + ProtocolOf(packet) + static_cast<uint32_t>(transport_bytes);
}

// The length of the IP header of a whole packet that is exactly as long as it says, or 0.
size_t IpBytesOf(View packet) {
  if (packet.size() < ip4::kLeastBytes + udp::kBytes || packet.size() > kLargestPacket) return 0;
  const uint8_t* const ip = packet.data();
  if (IpVersion(ip) == 6) return ip6::kBytes + Get16(ip + ip6::kLength) == packet.size() ? ip6::kBytes : 0;
  // IPv4's options may change on the way, and a source route changes the pseudo-header.
  const bool is_plain = IpVersion(ip) == 4 && ip4::HeaderBytes(ip) == ip4::kLeastBytes;
  const bool is_whole = (Get16(ip + ip4::kFragment) & ~ip4::kDontFragment) == 0 && Get16(ip + ip4::kLength) == packet.size();
  return is_plain && is_whole ? ip4::kLeastBytes : 0;
}

// Joining makes new checksums, and so would pass off a damaged segment as a good one.
bool IsIntact(View packet, size_t ip_bytes) {
  if (IpVersion(&packet[0]) == 4 && Checksum(Sum(packet.first(ip_bytes))) != 0) return false;
  return Checksum(PseudoSum(packet, packet.size() - ip_bytes) + Sum(packet.subspan(ip_bytes))) == 0;
}

// These two give the length of the header of what may be joined, or 0.
size_t TcpBytesOf(View transport) {
  if (transport.size() < tcp::kLeastBytes) return 0;
  const size_t bytes = tcp::HeaderBytes(&transport[0]);
  const bool is_ordinary = (transport[tcp::kFlags] & ~(tcp::kPush | tcp::kEcho)) == tcp::kAcks;
  return is_ordinary && bytes >= tcp::kLeastBytes && bytes < transport.size() ? bytes : 0;
}

size_t UdpBytesOf(View transport) {
  const bool is_whole = transport.size() > udp::kBytes && Get16(&transport[udp::kLength]) == transport.size();
  return is_whole && Get16(&transport[udp::kChecksum]) != 0 ? udp::kBytes : 0;
}

}  // namespace

Coalescer::Layout Coalescer::LayoutOf(View packet) const {
  const size_t ip_bytes = IpBytesOf(packet);
  if (ip_bytes == 0) return {};
  const View transport = packet.subspan(ip_bytes);
  const bool is_tcp = joins_.tcp && ProtocolOf(packet) == IPPROTO_TCP, is_udp = joins_.udp && ProtocolOf(packet) == IPPROTO_UDP;
  const size_t bytes = is_tcp ? TcpBytesOf(transport) : is_udp ? UdpBytesOf(transport) : 0;
  return bytes > 0 && IsIntact(packet, ip_bytes) ? Layout{ip_bytes, ip_bytes + bytes, is_udp} : Layout{};
}

bool Coalescer::IsPushed(View packet) const { return !layout_.is_udp && packet[layout_.ip_bytes + tcp::kFlags] & tcp::kPush; }

bool Coalescer::Continues(View packet) const {
  const size_t start = layout_.ip_bytes, headers = layout_.header_bytes;
  const auto same = [&](size_t from, size_t to) { return std::memcmp(&packet[from], &first_[from], to - from) == 0; };
  const bool same_ip = IpVersion(&first_[0]) == 6
                           ? same(0, ip6::kLength) && same(ip6::kNextHeader, start)
                           : same(0, ip4::kLength) && same(ip4::kFragment, ip4::kChecksum) && same(ip4::kSource, start) &&
                                 Get16(&packet[ip4::kId]) == static_cast<uint16_t>(Get16(&first_[ip4::kId]) + segments_);
  const bool fits = packet.size() <= first_.size() && joined_bytes_ + packet.size() - headers <= kLargestPacket;
  if (!same_ip || !fits) return false;
  if (layout_.is_udp) return same(start, start + udp::kLength);
  const uint32_t expected = Get32(&first_[start + tcp::kSequence]) + static_cast<uint32_t>(joined_bytes_ - headers);
  return same(start, start + tcp::kSequence) && Get32(&packet[start + tcp::kSequence]) == expected &&
         same(start + tcp::kAck, start + tcp::kFlags) &&
         (packet[start + tcp::kFlags] & ~tcp::kPush) == first_[start + tcp::kFlags] &&
         same(start + tcp::kWindow, start + tcp::kChecksum) && same(start + tcp::kUrgent, headers);
}

void Coalescer::Add(Bytes packet) {
  const Layout layout = LayoutOf(packet);
  if (segments_ > 0 && layout == layout_ && Continues(packet)) return Join(packet);
  Flush();
  first_ = packet;
  layout_ = layout;
  joined_bytes_ = packet.size();
  pieces_[++segments_] = {packet.data(), packet.size()};
  if (layout.header_bytes == 0 || IsPushed(packet)) Flush();
}

void Coalescer::Join(Bytes packet) {
  const Bytes data = packet.subspan(layout_.header_bytes);
  pieces_[++segments_] = {data.data(), data.size()};
  joined_bytes_ += data.size();
  if (IsPushed(packet)) first_[layout_.ip_bytes + tcp::kFlags] |= tcp::kPush;
  if (IsPushed(packet) || packet.size() < first_.size() || segments_ + 1 == pieces_.size()) Flush();
}

void Coalescer::Flush() {
  if (segments_ == 0) return;
  VirtioHeader header;
  if (segments_ > 1) {
    const uint8_t tcp_type = IpVersion(&first_[0]) == 4 ? VirtioHeader::kTcp4 : VirtioHeader::kTcp6;
    header = {.flags = VirtioHeader::kNeedsChecksum,
              .gso_type = layout_.is_udp ? VirtioHeader::kUdp : tcp_type,
              .header_bytes = static_cast<uint16_t>(layout_.header_bytes),
              .segment_bytes = static_cast<uint16_t>(first_.size() - layout_.header_bytes),
              .checksum_start = static_cast<uint16_t>(layout_.ip_bytes),
              .checksum_offset = static_cast<uint16_t>(layout_.is_udp ? udp::kChecksum : tcp::kChecksum)};
    SetIpLength(&first_[0], joined_bytes_);
    const size_t transport_bytes = joined_bytes_ - layout_.ip_bytes;
    if (layout_.is_udp) Put16(&first_[layout_.ip_bytes + udp::kLength], transport_bytes);
    Put16(&first_[layout_.ip_bytes + header.checksum_offset], Fold(PseudoSum(first_, transport_bytes)));
  }
  pieces_[0] = {&header, sizeof header};
  write_(std::span(pieces_).first(1 + segments_));
  segments_ = 0;
}
