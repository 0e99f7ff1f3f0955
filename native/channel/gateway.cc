#include "gateway.h"

#include <sys/random.h>

#include "segment.h"
#include "system_call.h"

namespace {

// How much each turn of the loop reads from a device and sends, so that no direction starves the other. It can read
// more than it sends. A backlog then forms in the fair queue, and not in the device's FIFO.
constexpr size_t kMaxReads = 128, kMaxReadBytes = 1024 * 1024, kMaxSendBytes = 128 * 1024;
// A peer's process outlives its sessions, and its numbers must too. It is forgotten once this many others have followed.
constexpr size_t kMaxPeerInstances = 2 * kSlots;

uint64_t RandomSeed() {
  uint64_t seed;
  Checked(getrandom(&seed, sizeof seed, 0), "get random bytes");
  return seed;
}

Policy TakePolicy(CommandBody& body) {
  return {.mode = Mode{body.Take8()}, .on_metered = OnMetered{body.Take8()}, .is_fast = body.Take8() != 0};
}

TrafficClass::Ranges TakeRanges(CommandBody& body) {
  TrafficClass::Ranges ranges(body.Take16());
  for (TrafficClass::Range& range : ranges) range = {body.Take32(), body.Take32()};
  return ranges;
}

}  // namespace

Gateway::Gateway() : hash_seed_(RandomSeed()) {}

void Gateway::Run() {
  for (;;) {
    const PollSet fds = Wait();
    const Time now = Clock::now();
    for (Slot slot = 0; slot < kSlots; slot++) {
      const short socket_events = fds[2 + 2 * slot].revents, device_events = fds[3 + 2 * slot].revents;
      if (device_events & POLLERR) ClosePath(slot, "the device is gone");
      if (!paths_[slot]) continue;
      if (socket_events & POLLOUT) paths_[slot]->tunnel.send_queue().OnWritable();
      if (socket_events & ~POLLOUT) ReadSocket(slot, now);
      // A write to the device often produces a reply at once, such as a TCP ACK. Reading now saves a poll().
      if ((socket_events & POLLIN) || device_events) ReadDevice(slot, now);
    }
    const auto on_command = [this](Slot slot, Command command, View body) { HandleCommand(slot, command, CommandBody(body)); };
    if (fds[0].revents && !daemon_.ReadCommands(on_command)) return;
    // Repairs go before new packets.
    for (Multipath& multipath : multipaths_) multipath.Run(now);
    for (Slot slot = 0; slot < kSlots; slot++) SendQueued(slot, now);
    for (const auto& path : paths_) {
      if (!path) continue;
      path->tunnel.send_queue().Flush();
      path->tunnel.Report(now);
    }
    daemon_.Flush();
  }
}

Gateway::PollSet Gateway::Wait() {
  PollSet fds;
  fds.fill({-1, 0, 0});
  fds[0] = {STDIN_FILENO, POLLIN, 0};
  fds[1] = {daemon_.HasQueuedEvents() ? STDOUT_FILENO : -1, POLLOUT, 0};
  Time deadline = kNever;
  bool has_backlog = false;
  const Time now = Clock::now();
  for (Slot slot = 0; slot < kSlots; slot++) has_backlog |= CanSendQueued(slot, now);
  for (Slot slot = 0; slot < kSlots; slot++) {
    Path* const path = paths_[slot].get();
    if (path == nullptr) continue;
    const int socket_events = (path->tunnel.is_started() ? POLLIN : 0) | (path->tunnel.send_queue().is_full() ? POLLOUT : 0);
    fds[2 + 2 * slot] = {path->tunnel.fd(), static_cast<short>(socket_events), 0};
    fds[3 + 2 * slot] = {path->device.fd(), POLLIN, 0};
    deadline = std::min(deadline, path->tunnel.deadline());
  }
  for (const Multipath& multipath : multipaths_) deadline = std::min(deadline, multipath.deadline());

  moderation_.BeforePoll(has_backlog);
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(std::max(Duration::zero(), deadline - Clock::now()));
  // An interrupted call leaves all events clear.
  poll(fds.data(), fds.size(), has_backlog ? 0 : deadline == kNever ? -1 : static_cast<int>(timeout.count()));
  moderation_.AfterPoll();
  return fds;
}

void Gateway::HandleCommand(Slot slot, Command command, CommandBody body) {
  if (command == Command::kAddClass) {
    added_classes_.push_back({TakePolicy(body), TakeRanges(body), TakeRanges(body), TakeRanges(body), TakeRanges(body),
                              TakeRanges(body), TakeRanges(body)});
  } else if (command == Command::kUseClasses) {
    classifier_.Use(TakePolicy(body), std::exchange(added_classes_, {}));
  } else if (paths_.at(slot) || command == Command::kOpenPath) {
    // A command for a free slot is ignored: the path has failed, and the daemon had not heard of it yet.
    try {
      HandlePathCommand(slot, command, body);
    } catch (const std::exception& error) {
      ClosePath(slot, error.what());
    }
  }
}

void Gateway::HandlePathCommand(Slot slot, Command command, CommandBody body) {
  switch (command) {
    case Command::kOpenPath: {
      DaemonLink::PathDescriptors descriptors = daemon_.ReceiveDescriptors();
      const uint32_t peer_address = body.Take32();
      const TunOffloads offloads = {body.Take8() != 0, body.Take8() != 0};
      paths_[slot] = std::make_unique<Path>(slot, daemon_, std::move(descriptors), peer_address, offloads, body.Take8() != 0);
      return;
    }
    case Command::kClosePath:
      return ClosePath(slot, "");
    case Command::kSetPeerInstance:
      return SetPeerInstance(slot, body.empty() ? std::nullopt : std::optional(body.Take64()));
    case Command::kSetStandby:
      paths_[slot]->standby = {body.Take8(), body.Take16(), body.Take8() != 0, body.Take8() != 0};
      return;
    default:
      return paths_[slot]->tunnel.HandleCommand(command, body);
  }
}

void Gateway::ClosePath(Slot slot, const std::string& reason) {
  if (paths_[slot]) SetPeerInstance(slot, std::nullopt);
  paths_[slot].reset();
  daemon_.QueueEvent(slot, Event::kPathClosed, {reinterpret_cast<const uint8_t*>(reason.data()), reason.size()});
}

void Gateway::SetPeerInstance(Slot slot, std::optional<uint64_t> instance) {
  if (Multipath* const former = std::exchange(paths_[slot]->multipath, nullptr)) former->sender().Forget(slot);
  if (!instance) return;
  const auto known = std::ranges::find(multipaths_, *instance, &Multipath::peer_instance);
  if (known == multipaths_.end()) multipaths_.emplace_front(*instance, paths_);
  else multipaths_.splice(multipaths_.begin(), multipaths_, known);
  paths_[slot]->multipath = &multipaths_.front();
  multipaths_.front().sender().Forget(slot);

  if (multipaths_.size() <= kMaxPeerInstances) return;
  const auto is_unused = [&](const Multipath& multipath) {
    return std::ranges::none_of(paths_, [&](const auto& path) { return path && path->multipath == &multipath; });
  };
  multipaths_.erase(std::prev(std::find_if(multipaths_.rbegin(), multipaths_.rend(), is_unused).base()));
}

void Gateway::ReadSocket(Slot slot, Time now) {
  Path& path = *paths_[slot];
  path.tunnel.Receive([&](InboundKind kind, Bytes payload) {
    moderation_.Count(payload.size());
    if (kind == InboundKind::kIpPacket) {
      classifier_.OnArrival(payload, std::nullopt, now);
      path.device.Write(payload);
    } else if (path.multipath) {
      path.multipath->Receive(slot, payload, classifier_, now);
    } else {
      path.tunnel.counters().refused[static_cast<size_t>(InboundKind::kWrongSource)]++;
    }
  });
  path.device.Flush();
}

void Gateway::ReadDevice(Slot slot, Time now) {
  Path& path = *paths_[slot];
  for (size_t reads = 0, bytes = 0; reads < kMaxReads && bytes < kMaxReadBytes; reads++) {
    const std::optional<TunDevice::Read> read = path.device.ReadPacket();
    if (!read) return;
    bytes += read->packet.size();
    // A slice is IPv4. The kernel's own IPv6 packets, such as router solicitations, go no further.
    const std::optional<Flow> flow = FlowOf(read->packet);
    if (!flow) continue;
    // What goes to the peer's tunnel address measures this path, so it must take no other.
    const bool is_upkeep = flow->destination.address == path.peer_address;
    const Policy policy = is_upkeep ? Policy{.is_fast = flow->protocol == IPPROTO_ICMP} : classifier_.PolicyOf(*flow, now);
    const size_t queue = is_upkeep ? FlowQueues::kReservedQueue : flow->QueueHash(hash_seed_) % FlowQueues::kHashedQueues;
    Segment(read->header, read->packet, [&](View packet) { path.queue.Push(queue, {Packet(packet.begin(), packet.end()), now, policy}); });
    // Send a first packet at once, so that a single one is not delayed by the next read.
    if (reads == 0 && read->header.gso_type == VirtioHeader::kGsoNone) {
      SendQueued(slot, now);
      path.tunnel.send_queue().Flush();
    }
  }
}

bool Gateway::CanSendQueued(Slot slot, Time now) {
  Path* const path = paths_[slot].get();
  if (path == nullptr || path->queue.empty()) return false;
  return path->multipath ? path->multipath->sender().HasRoom(slot, now) : path->tunnel.send_queue().HasRoom();
}

void Gateway::SendQueued(Slot slot, Time now) {
  for (size_t bytes = 0; bytes < kMaxSendBytes && CanSendQueued(slot, now);) {
    Path& path = *paths_[slot];
    std::optional<QueuedPacket> packet = path.queue.Pop(std::max<size_t>(1500, path.tunnel.send_queue().batch_bytes()), now);
    if (const uint64_t drops = path.queue.TakeDrops()) path.tunnel.counters().queue_drops += drops;
    if (!packet) continue;
    path.tunnel.counters().queue_passed++;
    bytes += packet->bytes.size();
    moderation_.Count(packet->bytes.size());
    if (!path.multipath) path.tunnel.Send(packet->bytes);
    else if (packet->policy.mode == Mode::kOnce) path.multipath->Transmit(slot, packet->bytes);
    else path.multipath->sender().Send(slot, std::move(packet->bytes), packet->policy, now);
  }
}
