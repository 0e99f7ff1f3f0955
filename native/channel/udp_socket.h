#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <functional>

#include "bytes.h"

// The two ends of a datagram, in network order. With no local address, routing chooses one.
struct Ends {
  in_addr_t remote = 0, local = 0;
  in_port_t port = 0;

  bool operator==(const Ends&) const = default;
};

class UdpSocket {
 public:
  // With port 0, the kernel chooses one at the first send.
  UdpSocket(uint16_t port, uint32_t mark);

  int fd() const { return fd_; }
  bool segments() const { return segments_; }
  bool coalesces() const { return coalesces_; }

  // Has the kernel choose another, so that no NAT on the way takes a new connection for the old one.
  void GiveUpPort() const;
  // One batch. The datagrams stay where they are until the next call.
  void Receive(const std::function<void(Bytes, const Ends&)>& take);
  // Sends each run as datagrams of `segment_bytes`, of which the last may be shorter. What does not fit is dropped.
  struct Run {
    View bytes;
    size_t segment_bytes;
  };
  static constexpr size_t kMostRuns = 64;
  void Send(std::span<const Run> runs, const Ends& ends) const;

 private:
  static constexpr size_t kBatch = 16;

  int fd_;
  bool segments_, coalesces_;
  // Only the pages that datagrams reach take memory.
  std::array<std::array<uint8_t, 65536>, kBatch> buffers_;
};
