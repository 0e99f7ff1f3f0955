#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <functional>

#include "bytes.h"
#include "descriptor.h"

// The addresses of a datagram, in network byte order. If `local_address` is 0 when sending, routing chooses one.
struct Endpoints {
  in_addr_t remote_address = 0, local_address = 0;
  in_port_t remote_port = 0;

  bool operator==(const Endpoints&) const = default;
};

// A non-blocking IPv4 UDP socket that sends and receives in batches, with GSO and GRO where the kernel has them.
class UdpSocket {
 public:
  // Datagrams that lie back to back. Each has `segment_bytes`, but the last may be shorter.
  struct GsoBatch {
    View bytes;
    size_t segment_bytes;
  };
  static constexpr size_t kMaxGsoSegments = 64;
  static constexpr size_t kMaxSendBatches = 64;

  // Takes a socket that the daemon has set up: see path-descriptors.ts.
  UdpSocket(Descriptor socket, bool has_gso) : socket_(std::move(socket)), has_gso_(has_gso) {}

  int fd() const { return socket_.fd(); }
  bool has_gso() const { return has_gso_; }

  // Sets SO_SNDBUF, and returns how much may be sent each time that the socket is writable, as the kernel counts it.
  size_t ResizeSendBuffer(size_t bytes) const;
  bool IsWritable() const;
  // Has the kernel choose a new source port at the next send, so that a NAT treats a new session as a new flow.
  void ResetSourcePort() const;
  // Calls `on_datagram` for each datagram of one recvmmsg(). Their memory stays valid until the next call on any socket.
  void Receive(const std::function<void(Bytes, const Endpoints&)>& on_datagram);
  // Sends up to kMaxSendBatches. Never blocks: what the kernel refuses is dropped.
  void Send(std::span<const GsoBatch> batches, const Endpoints& endpoints) const;

 private:
  static constexpr size_t kReceiveBuffers = 16;

  // All paths share these. Only the pages that datagrams are written to take memory.
  static inline std::array<std::array<uint8_t, 65536>, kReceiveBuffers> buffers_;

  Descriptor socket_;
  bool has_gso_;
};
