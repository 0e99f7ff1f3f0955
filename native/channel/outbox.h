#pragma once

#include "udp_socket.h"

// Gathers datagrams for one peer, so that a batch costs one system call and a run of equal ones one trip through the stack.
class Outbox {
 public:
  static constexpr size_t kLargestDatagram = 65'507;

  Outbox(const UdpSocket& socket, const Ends& peer) : socket_(socket), peer_(peer) {}

  // A queue takes or drops a run whole, and nothing passes it, so a slow one needs short runs.
  void LimitRuns(size_t bytes) { most_run_bytes_ = std::min(bytes, kLargestDatagram); }

  // Where to write the next datagram, of at most kLargestDatagram. It is sent only if Add follows.
  uint8_t* Reserve(size_t bytes) {
    if (!Extends(bytes) && (count_ == runs_.size() || used_ >= kLargestDatagram / 2)) Flush();
    return &arena_[used_];
  }

  void Add(size_t bytes) {
    if (!Extends(bytes)) runs_[count_++] = {{&arena_[used_], 0}, bytes};
    View& run = runs_[count_ - 1].bytes;
    run = {run.data(), run.size() + bytes};
    used_ += bytes;
  }

  void Flush() {
    if (count_ > 0) socket_.Send(std::span(runs_).first(count_), peer_);
    count_ = used_ = 0;
  }

 private:
  bool Extends(size_t bytes) const {
    if (count_ == 0 || !socket_.segments()) return false;
    const auto& [run, step] = runs_[count_ - 1];
    const size_t held = run.size() / step;
    // A lone large packet may be a probe of the MTU, and the small one behind it must not share its fate.
    const bool fits = bytes == step || (bytes < step && held > 1);
    return fits && run.size() % step == 0 && held < UdpSocket::kMostRuns && run.size() + bytes <= most_run_bytes_;
  }

  const UdpSocket& socket_;
  const Ends& peer_;
  size_t most_run_bytes_ = 0, count_ = 0, used_ = 0;
  std::array<UdpSocket::Run, UdpSocket::kMostRuns> runs_;
  // A run starts in the first third.
  std::array<uint8_t, kLargestDatagram / 2 + kLargestDatagram> arena_;
};
