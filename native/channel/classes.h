// Gives each packet its policy: by the slice's classes, else by the slice's own mode or what the peer has asked for.
#pragma once

#include <array>
#include <unordered_map>
#include <utility>

#include "clock.h"
#include "flow.h"
#include "policy.h"

struct TrafficClass {
  struct Range {
    uint32_t first, last;
  };
  // Each list is sorted, and its ranges are apart.
  using Ranges = std::vector<Range>;

  Policy policy;
  Ranges protocols, sources, source_ports, destinations, destination_ports, dscps;

  bool Matches(const Flow& flow) const {
    return Holds(protocols, flow.protocol) && Holds(dscps, flow.dscp) && Holds(sources, flow.source.address) &&
           Holds(destinations, flow.destination.address) && HoldsPort(source_ports, flow, flow.source) &&
           HoldsPort(destination_ports, flow, flow.destination);
  }

 private:
  static bool Holds(const Ranges& ranges, uint32_t value) {
    const auto range = std::ranges::lower_bound(ranges, value, {}, &Range::last);
    return range != ranges.end() && range->first <= value;
  }

  static bool HoldsPort(const Ranges& ranges, const Flow& flow, Flow::End end) {
    return flow.has_ports ? Holds(ranges, end.port) : ranges.size() == 1 && ranges[0].first == 0 && ranges[0].last == 0xffff;
  }
};

// What the peer has asked for the replies of its flows, by the hash of the replies' flow.
// A wish lasts 30 to 60 s after the flow's last packet, and less among very many flows.
class PeerWishes {
 public:
  bool empty() const { return recent_.empty() && older_.empty(); }

  void Record(uint64_t flow_hash, const std::optional<Policy>& wish, Time now) {
    Expire(now);
    older_.erase(flow_hash);
    if (wish) recent_[flow_hash] = *wish;
    else recent_.erase(flow_hash);
  }

  std::optional<Policy> Find(uint64_t flow_hash, Time now) {
    Expire(now);
    for (const auto* const wishes : {&recent_, &older_})
      if (const auto found = wishes->find(flow_hash); found != wishes->end()) return found->second;
    return std::nullopt;
  }

 private:
  static constexpr Duration kPeriod = 30s;
  static constexpr size_t kMaxRecent = 16384;

  void Expire(Time now) {
    if (now < period_end_ && recent_.size() < kMaxRecent) return;
    older_ = std::exchange(recent_, {});
    if (now >= period_end_ + kPeriod) older_.clear();
    period_end_ = now + kPeriod;
  }

  std::unordered_map<uint64_t, Policy> recent_, older_;
  Time period_end_;
};

class Classifier {
 public:
  explicit Classifier(uint64_t seed) : seed_(seed) {}

  void Use(Policy slice_policy, std::vector<TrafficClass> classes) {
    slice_policy_ = slice_policy;
    classes_ = std::move(classes);
    fragmented_ = {};
  }

  // Call for each packet from the peer, with its wish if it has one.
  void OnArrival(View packet, const std::optional<Policy>& wish, Time now) {
    if (!wish && wishes_.empty()) return;
    if (const std::optional<Flow> flow = FlowOf(packet)) wishes_.Record(flow->Reversed().Hash(seed_), wish, now);
  }

  // A datagram's later fragments have no ports, and get the policy of its first.
  Policy PolicyOf(const Flow& flow, Time now) {
    if (!flow.fragment_id) return Classify(flow, now);
    const uint64_t datagram = flow.QueueHash(seed_) + *flow.fragment_id;
    auto& [known, policy] = fragmented_[datagram % fragmented_.size()];
    if (flow.has_ports || known != datagram) policy = Classify(flow, now);
    known = datagram;
    return policy;
  }

 private:
  // The first class that matches the flow, in either direction, decides. With none, the peer's wish counts: for a safer
  // mode than the slice's, and to keep off metered paths.
  Policy Classify(const Flow& flow, Time now) {
    constexpr uint8_t kEf = 46, kCs6 = 48;
    Policy policy = slice_policy_;
    const auto matches = [&](const TrafficClass& one) { return one.Matches(flow) || one.Matches(flow.Reversed()); };
    if (const auto found = std::ranges::find_if(classes_, matches); found != classes_.end()) {
      policy = found->policy;
    } else if (const std::optional<Policy> wish = wishes_.empty() ? std::nullopt : wishes_.Find(flow.Hash(seed_), now)) {
      if (wish->mode > policy.mode || wish->on_metered == OnMetered::kNever) policy = *wish;
      policy.mode = std::max(policy.mode, slice_policy_.mode);
    }
    policy.is_fast |= flow.dscp == kEf || flow.dscp == kCs6;
    return policy;
  }

  uint64_t seed_;
  Policy slice_policy_;
  std::vector<TrafficClass> classes_;
  PeerWishes wishes_;
  // The policies of the last few datagrams that came in fragments, by a hash.
  std::array<std::pair<uint64_t, Policy>, 64> fragmented_{};
};
