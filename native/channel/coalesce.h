#pragma once

#include <sys/uio.h>

#include <array>
#include <functional>

#include "headers.h"

// Joins TCP segments or UDP datagrams that follow each other into one packet for a TUN device, where segmenting it
// would give the same again. Only neighbours are joined, so all packets keep their order. Nothing is copied.
class Coalescer {
 public:
  // Takes a virtio header and the pieces of its packet.
  using Writer = std::function<void(std::span<const iovec>)>;

  Coalescer(TunOffloads joins, Writer write) : joins_(joins), write_(std::move(write)) {}

  // The packet must stay where it is until the next Flush.
  void Add(Bytes packet);
  void Flush();

 private:
  // The lengths are 0 for a packet that may not be joined.
  struct Layout {
    size_t ip_bytes = 0, header_bytes = 0;
    bool is_udp = false;

    bool operator==(const Layout&) const = default;
  };

  Layout LayoutOf(View packet) const;
  bool IsPushed(View packet) const;
  bool Continues(View packet) const;
  void Join(Bytes packet);

  const TunOffloads joins_;
  const Writer write_;
  std::array<iovec, 1 + 64> pieces_{};
  size_t segments_ = 0, joined_bytes_ = 0;
  Bytes first_;
  Layout layout_;
};
