#pragma once

#include <algorithm>

#include "clock.h"

// What the acks show of one path's round trip.
class PathDelay {
 public:
  void Record(Duration round_trip, Time now) {
    // RFC 6298, section 2.
    variation_ = is_measured_ ? (3 * variation_ + std::chrono::abs(smoothed_ - round_trip)) / 4 : round_trip / 8;
    smoothed_ = is_measured_ ? (7 * smoothed_ + round_trip) / 8 : round_trip;
    is_measured_ = true;
    latest_ = round_trip;
    base_.Record(round_trip, now);
    recent_.Record(round_trip, now);
  }

  Duration smoothed() const { return smoothed_; }
  Duration variation() const { return variation_; }
  // How long the last packet waited in queues.
  Duration queued() const { return is_measured_ ? latest_ - base_.value() : Duration::zero(); }
  // How long every recent packet waited. Jitter and bursts do not show here.
  Duration standing() const { return is_measured_ ? recent_.value() - base_.value() : Duration::zero(); }

 private:
  // The least sample of the last one to two periods.
  class Minimum {
   public:
    explicit Minimum(Duration period) : period_(period) {}

    void Record(Duration sample, Time now) {
      if (now >= period_end_) {
        previous_ = now < period_end_ + period_ ? current_ : sample;
        current_ = sample;
        period_end_ = now + period_;
      }
      current_ = std::min(current_, sample);
    }

    Duration value() const { return std::min(current_, previous_); }

   private:
    Duration period_, current_{}, previous_{};
    Time period_end_;
  };

  bool is_measured_ = false;
  Duration smoothed_ = 150ms, variation_{}, latest_{};
  Minimum base_{30s}, recent_{50ms};
};
