#pragma once

#include <sys/uio.h>

#include <array>
#include <functional>

#include "headers.h"

// Receive offload (GRO) in user space: merges consecutive TCP segments or UDP datagrams of one flow into one large
// packet, so that the TUN device takes them in one write.
//
// Packets are merged only if segmenting the result would give the same packets again. Only consecutive packets are
// merged, so the order of all packets is kept. No payload is copied.
class Coalescer {
 public:
  // Writes one packet. The first iovec is its virtio header.
  using Writer = std::function<void(std::span<const iovec>)>;

  Coalescer(TunOffloads offloads, Writer write) : offloads_(offloads), write_(std::move(write)) {}

  // Adds an IP packet, and may write earlier ones. Its memory must stay valid until the next Flush, and may be changed.
  void Add(Bytes packet);
  // Writes what is pending.
  void Flush();

 private:
  // `header_bytes` covers the IP and transport headers. Both lengths are 0 for a packet that may not be merged.
  struct Layout {
    size_t ip_bytes = 0, header_bytes = 0;
    bool is_udp = false;

    bool operator==(const Layout&) const = default;
  };

  Layout LayoutOf(View packet) const;
  bool HasPushFlag(View packet) const;
  // Whether a packet with the same layout belongs to the pending flow, and directly follows its last segment.
  bool IsNextSegment(View packet) const;
  void Append(Bytes packet);

  const TunOffloads offloads_;
  const Writer write_;
  // The virtio header, the whole first packet, and the payloads of the others.
  std::array<iovec, 1 + 64> iovecs_{};
  size_t segments_ = 0, total_bytes_ = 0;
  Bytes first_;
  Layout layout_;
};
