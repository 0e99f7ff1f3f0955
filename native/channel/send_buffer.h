#pragma once

#include <algorithm>

#include "clock.h"

// Sizes a socket's send buffer by time, from the rate at which the socket sends.
//
// The kernel charges a datagram to its socket until the network device has sent it. A small buffer therefore keeps the
// kernel's queues short, and the rest waits in the fair queue.
class SendBufferSizer {
 public:
  // The value for SO_SNDBUF.
  size_t bytes() const { return bytes_; }

  // Tells it 2 ms of the lowest rate that the settings give the path. A slow line gets a smaller least size.
  void SetBurstBytes(size_t burst_bytes) { least_bytes_ = std::clamp(3 * burst_bytes, kFewPacketsBytes, kUsualLeastBytes); }

  // Counts bytes that were sent. Returns whether bytes() has changed.
  bool Count(size_t sent_bytes, Time now) {
    period_bytes_ += sent_bytes;
    const Duration elapsed = now - period_start_;
    if (elapsed < kPeriod) return false;
    const auto timed_bytes = static_cast<size_t>(static_cast<int64_t>(period_bytes_) * kHeld / elapsed);
    period_start_ = now;
    period_bytes_ = 0;
    // It shrinks in steps, so that a short pause costs no rate afterwards.
    const size_t wanted = std::clamp(std::max(timed_bytes, bytes_ * 3 / 4), least_bytes_, kMostBytes);
    const bool is_near = wanted > bytes_ * 7 / 8 && wanted < bytes_ * 9 / 8 && wanted != least_bytes_;
    if (is_near || wanted == bytes_) return false;
    bytes_ = wanted;
    return true;
  }

 private:
  static constexpr Duration kHeld = 6ms, kPeriod = 20ms;
  static constexpr size_t kFewPacketsBytes = 4608, kUsualLeastBytes = 16 * 1024, kMostBytes = 1024 * 1024;

  size_t bytes_ = kUsualLeastBytes, least_bytes_ = kUsualLeastBytes, period_bytes_ = 0;
  Time period_start_;
};
