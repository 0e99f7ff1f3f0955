// The fields of an IPv4 packet that name its flow.
#pragma once

#include <netinet/in.h>

#include <algorithm>
#include <optional>

#include "headers.h"

struct Flow {
  struct End {
    uint32_t address = 0;
    uint16_t port = 0;
  };
  End source, destination;
  uint8_t protocol = 0, dscp = 0;
  // False for a protocol with no ports, and for every fragment but the first.
  bool has_ports = false;
  // Only a fragment has one. It is the same in all fragments of a datagram.
  std::optional<uint16_t> fragment_id = {};

  Flow Reversed() const { return {destination, source, protocol, dscp, has_ports, fragment_id}; }

  // Differs between the two directions. With a random `seed`, a sender cannot choose flows that collide.
  uint64_t Hash(uint64_t seed) const {
    const auto mix = [](uint64_t value) {
      value = (value ^ value >> 32) * 0x9e37'79b9'7f4a'7c15;
      return value ^ value >> 29;
    };
    const uint64_t addresses = uint64_t{source.address} << 32 | destination.address;
    const uint64_t rest = uint64_t{protocol} << 32 | uint64_t{source.port} << 16 | destination.port;
    return mix(mix(mix(addresses ^ seed)) ^ rest);
  }

  // Leaves out the ports of a first fragment, so that all fragments of a datagram share a queue and stay in order.
  uint64_t QueueHash(uint64_t seed) const {
    return (fragment_id ? Flow{{source.address}, {destination.address}, protocol} : *this).Hash(seed);
  }
};

// Returns nothing unless the packet has a whole IPv4 header.
inline std::optional<Flow> FlowOf(View packet) {
  if (packet.size() < ip4::kMinBytes || IpVersion(&packet[0]) != 4) return std::nullopt;
  const size_t header_bytes = ip4::HeaderBytes(&packet[0]);
  if (header_bytes < ip4::kMinBytes || header_bytes > packet.size()) return std::nullopt;
  Flow flow = {.source = {Get32(&packet[ip4::kSource])},
               .destination = {Get32(&packet[ip4::kDestination])},
               .protocol = packet[ip4::kProtocol],
               .dscp = static_cast<uint8_t>(packet[ip4::kTrafficClass] >> 2)};
  constexpr uint8_t kWithPorts[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_DCCP, IPPROTO_SCTP, IPPROTO_UDPLITE};
  const bool is_first = (Get16(&packet[ip4::kFragment]) & ip4::kFragmentOffset) == 0;
  if (!is_first || (Get16(&packet[ip4::kFragment]) & ip4::kMoreFragments)) flow.fragment_id = Get16(&packet[ip4::kId]);
  flow.has_ports = is_first && packet.size() >= header_bytes + 4 && std::ranges::count(kWithPorts, flow.protocol) > 0;
  if (flow.has_ports) {
    flow.source.port = Get16(&packet[header_bytes]);
    flow.destination.port = Get16(&packet[header_bytes + 2]);
  }
  return flow;
}
