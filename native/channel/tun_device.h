#pragma once

#include <optional>

#include "coalesce.h"
#include "descriptor.h"

// A path's TUN device, which the daemon has opened with virtio headers.
class TunDevice {
 public:
  struct Read {
    VirtioHeader header;
    // With TSO or USO, up to 64 KiB. It is valid until the next read of any device.
    Bytes packet;
  };

  TunDevice(Descriptor device, TunOffloads offloads)
      : device_(std::move(device)), coalescer_(offloads, [this](std::span<const iovec> iovecs) {
          // The write fails while the device is down. That counts as packet loss.
          [[maybe_unused]] const ssize_t written = writev(fd(), iovecs.data(), static_cast<int>(iovecs.size()));
        }) {}
  TunDevice(const TunDevice&) = delete;

  int fd() const { return device_.fd(); }

  // Returns nothing if no packet is waiting.
  std::optional<Read> ReadPacket() const {
    // The extra byte shows that a packet was too long.
    static struct {
      VirtioHeader header;
      std::array<uint8_t, kMaxPacketBytes + 1> packet;
    } buffer;
    const ssize_t count = read(fd(), &buffer, sizeof buffer) - ssize_t{sizeof(VirtioHeader)};
    if (count <= 0) return std::nullopt;
    return Read{buffer.header, Bytes(buffer.packet).first(std::min(static_cast<size_t>(count), buffer.packet.size()))};
  }

  // The packet's memory must stay valid until the next Flush, and may be changed.
  void Write(Bytes packet) { coalescer_.Add(packet); }
  void WriteOwned(Packet packet) { Write(unflushed_.emplace_back(std::move(packet))); }

  void Flush() {
    coalescer_.Flush();
    unflushed_.clear();
  }

 private:
  Descriptor device_;
  Coalescer coalescer_;
  std::vector<Packet> unflushed_;
};
