#include "channel.h"

#include <poll.h>
#include <unistd.h>

#include <stdexcept>

#include "segment.h"

namespace {

// How much is read from the device before the socket is served again, so that neither direction starves the other.
constexpr size_t kMaxDevicePackets = 64, kMaxDeviceBytes = 256 * 1024;
constexpr size_t kEndpointsBytes = 10;

std::array<uint8_t, kEndpointsBytes> EncodeEndpoints(const Endpoints& endpoints) {
  std::array<uint8_t, kEndpointsBytes> bytes;
  Put32(&bytes[0], ntohl(endpoints.remote_address));
  Put32(&bytes[4], ntohl(endpoints.local_address));
  Put16(&bytes[8], ntohs(endpoints.remote_port));
  return bytes;
}

// The Consume functions remove one field from the front of a command's body, and throw if the body is too short.
View ConsumeBytes(View& body, size_t bytes) {
  if (body.size() < bytes) throw std::runtime_error("a command from the daemon is too short");
  const View field = body.first(bytes);
  body = body.subspan(bytes);
  return field;
}

uint8_t ConsumeByte(View& body) { return ConsumeBytes(body, 1)[0]; }

SessionId ConsumeSessionId(View& body) { return Get64(ConsumeBytes(body, sizeof(SessionId)).data()); }

Endpoints ConsumeEndpoints(View& body) {
  const View bytes = ConsumeBytes(body, kEndpointsBytes);
  return {htonl(Get32(&bytes[0])), htonl(Get32(&bytes[4])), htons(Get16(&bytes[8]))};
}

std::string ConsumeString(View& body) {
  const size_t length = ConsumeByte(body);
  const View text = ConsumeBytes(body, length);
  return {text.begin(), text.end()};
}

}  // namespace

Channel::Channel(const std::string& device, uint16_t port, uint32_t mark)
    : is_server_(port != 0),
      tun_(AttachTun(device)),
      socket_(port, mark),
      coalescer_(tun_.offloads, [this](std::span<const iovec> iovecs) {
        // The write fails while the device is down. That counts as packet loss.
        [[maybe_unused]] const ssize_t written = writev(tun_.fd, iovecs.data(), static_cast<int>(iovecs.size()));
      }) {}

void Channel::Run() {
  const uint8_t offloads[] = {tun_.offloads.tcp, tun_.offloads.udp, socket_.has_gso(), socket_.has_gro()};
  daemon_.QueueEvent(Event::kReady, offloads);
  daemon_.Flush();
  for (;;) {
    pollfd fds[] = {{STDIN_FILENO, POLLIN, 0},
                    {socket_.fd(), POLLIN, 0},
                    {tun_.fd, POLLIN, 0},
                    {daemon_.HasQueuedEvents() ? STDOUT_FILENO : -1, POLLOUT, 0}};
    const auto until_stats_ms = std::chrono::ceil<std::chrono::milliseconds>(stats_due_ - Clock::now()).count();
    const int timeout_ms = are_stats_unreported_ ? std::max(0, static_cast<int>(until_stats_ms)) : -1;
    if (poll(fds, std::size(fds), timeout_ms) < 0) continue;
    moderation_.AfterPoll();
    const short daemon_events = fds[0].revents, socket_events = fds[1].revents, device_events = fds[2].revents;
    const uint64_t packets_before = packets_, bytes_before = received_bytes_ + sent_bytes_;

    if (daemon_events) {
      const bool is_open = daemon_.ReadCommands([this](Command command, View body) { HandleCommand(command, body); });
      if (!is_open) return;
    }
    if (socket_events) {
      socket_.Receive([this](Bytes datagram, const Endpoints& from) { HandleDatagram(datagram, from); });
      coalescer_.Flush();
    }
    if (device_events & POLLERR) throw std::runtime_error("the device is gone");
    // A write to the device often produces a reply at once, such as a TCP ACK. Reading now saves a poll().
    if (socket_events || device_events) ReadDevice();
    send_queue_.Flush();

    if (is_float_unreported_ && daemon_.HasRoom()) {
      daemon_.QueueEvent(Event::kPeerFloated, EncodeEndpoints(peer_));
      is_float_unreported_ = false;
    }
    if (are_stats_unreported_ && Clock::now() >= stats_due_) ReportStats();
    daemon_.Flush();
    moderation_.BeforePoll(packets_ - packets_before, received_bytes_ + sent_bytes_ - bytes_before);
  }
}

void Channel::HandleCommand(Command command, View body) {
  switch (command) {
    case Command::kSetTlsAuthKey: {
      const std::string digest = ConsumeString(body);
      if (!control_auth_.SetTlsAuthKey(EVP_get_digestbyname(digest.c_str()), body)) {
        throw std::runtime_error("OpenSSL lacks " + digest);
      }
      return;
    }
    case Command::kSendControl: {
      const Endpoints to = ConsumeEndpoints(body);
      const UdpSocket::GsoBatch datagram[] = {{body, body.size()}};
      socket_.Send(datagram, to);
      return;
    }
    case Command::kSetPeer:
      send_queue_.Flush();
      peer_ = ConsumeEndpoints(body);
      control_filter_.SetActive(ConsumeSessionId(body));
      // A kPeerFloated for the previous client may still be in the pipe. Send another, so that the last one is right.
      is_float_unreported_ = is_server_;
      return;
    case Command::kInstallKey:
      InstallKey(body);
      return;
    case Command::kSetSendKey:
      send_key_id_ = ConsumeByte(body);
      return;
    case Command::kDeleteKey: {
      const uint8_t key_id = ConsumeByte(body);
      if (key_id == send_key_id_) send_key_id_.reset();
      keys_.at(key_id).reset();
      return;
    }
    case Command::kSendPing:
      SendData(kPingPayload);
      return;
    case Command::kSetMaxGsoBytes:
      send_queue_.SetMaxGsoBytes(Get16(ConsumeBytes(body, 2).data()));
      return;
    case Command::kSetSources:
      sources_.subnets.clear();
      while (!body.empty()) {
        const View subnet = ConsumeBytes(body, 8);
        sources_.subnets.push_back({Get32(&subnet[0]), Get32(&subnet[4])});
      }
      return;
    case Command::kDial:
      control_filter_.Dial(ConsumeSessionId(body));
      socket_.ResetSourcePort();
      return;
    case Command::kListen: {
      control_filter_.Listen(ConsumeBytes(body, ControlFilter::kSecretBytes).first<ControlFilter::kSecretBytes>());
      const View replay_id = ConsumeBytes(body, 8);
      if (!control_auth_.SetAnswerKey(body, replay_id)) {
        throw std::runtime_error("the tls-auth key has a wrong size; build slicegate again");
      }
      return;
    }
    case Command::kSetTlsCryptKeys:
      if (!control_auth_.SetTlsCryptKeys(body)) {
        throw std::runtime_error("the tls-crypt keys have a wrong size; build slicegate again");
      }
      return;
  }
  throw std::runtime_error("a command from the daemon is unknown; build slicegate again");
}

void Channel::InstallKey(View body) {
  const std::string cipher = ConsumeString(body);
  const View ids = ConsumeBytes(body, 4);
  const uint8_t key_id = ids[0];
  const uint32_t peer_id = Get32(ids.data()) & 0xff'ffff;
  const auto material = ConsumeBytes(body, DataKey::kMaterialBytes).first<DataKey::kMaterialBytes>();
  keys_.at(key_id) = DataKey::Create(EVP_get_cipherbyname(cipher.c_str()), key_id, peer_id, material);
  if (!keys_[key_id]) throw std::runtime_error("OpenSSL lacks " + cipher);
  last_generation_++;
  key_generations_[key_id] = last_generation_;
}

void Channel::ReadDevice() {
  const std::function<void(View)> send = [this](View packet) { SendData(packet); };
  for (size_t packets = 0, bytes = 0; packets < kMaxDevicePackets && bytes < kMaxDeviceBytes; packets++) {
    const ssize_t count = read(tun_.fd, &from_device_, sizeof from_device_) - ssize_t{sizeof(VirtioHeader)};
    if (count <= 0) return;
    const size_t length = std::min(static_cast<size_t>(count), from_device_.packet.size());
    Segment(from_device_.header, Bytes(from_device_.packet).first(length), send);
    bytes += length;
    // Send the first packet at once, so that a single packet is not delayed by the next read.
    if (packets == 0 && from_device_.header.gso_type == VirtioHeader::kGsoNone) send_queue_.Flush();
  }
}

void Channel::SendData(View payload) {
  const size_t bytes = kDataHeaderBytes + payload.size();
  DataKey* const key = send_key_id_ && *send_key_id_ < keys_.size() ? keys_[*send_key_id_].get() : nullptr;
  if (key == nullptr || bytes > SendQueue::kMaxDatagramBytes) return;
  if (!key->Seal(payload, send_queue_.Reserve(bytes))) return;
  send_queue_.Commit(bytes);
  packets_++;
  sent_bytes_ += bytes;
  are_stats_unreported_ = true;
}

void Channel::HandleDatagram(Bytes datagram, const Endpoints& from) {
  const auto [kind, payload, is_newest] = AuthenticateDatagram(datagram, control_auth_, keys_, sources_);
  are_stats_unreported_ = true;
  if (!payload.empty()) {
    packets_++;
    received_bytes_ += datagram.size();
  }
  if (is_newest && is_server_) FloatPeer(KeyIdOf(datagram), from);

  if (kind == InboundKind::kIpPacket) {
    coalescer_.Add(payload);
  } else if (IsDrop(kind)) {
    dropped_[static_cast<size_t>(kind)]++;
  } else if (kind == InboundKind::kControl) {
    HandleControlPacket(datagram, from);
  }
}

void Channel::HandleControlPacket(View packet, const Endpoints& from) {
  // The filter must not start a session that the daemon never hears of.
  if (!daemon_.HasRoom()) return;
  const ControlFields fields = control_auth_.FieldsOf(packet);
  const Clock::time_point now = Clock::now();
  switch (control_filter_.Judge(fields, from, now)) {
    case ControlFilter::Verdict::kDrop:
      dropped_[static_cast<size_t>(InboundKind::kReplayed)]++;
      return;
    case ControlFilter::Verdict::kAnswer: {
      const SessionId cookie = control_filter_.CookieFor(fields.sender_id, from, now);
      const std::vector<uint8_t> answer = control_auth_.AnswerReset(cookie, fields.sender_id);
      const UdpSocket::GsoBatch datagram[] = {{answer, answer.size()}};
      if (!answer.empty()) socket_.Send(datagram, from);
      return;
    }
    case ControlFilter::Verdict::kNewSession:
      daemon_.QueueEvent(Event::kNewSession, EncodeEndpoints(from), packet);
      return;
    case ControlFilter::Verdict::kForward:
      daemon_.QueueEvent(Event::kControlPacket, EncodeEndpoints(from), packet);
      return;
  }
}

void Channel::FloatPeer(uint8_t key_id, const Endpoints& from) {
  // An attacker can hold back the last packet under an old key, and send it later from another address. It is still the
  // newest under that key, so a key that the peer has already replaced must not move the peer.
  if (key_generations_[key_id] < peer_generation_) return;
  peer_generation_ = key_generations_[key_id];
  if (from == peer_) return;
  peer_ = from;
  control_filter_.MoveActive(from);
  is_float_unreported_ = true;
}

void Channel::ReportStats() {
  stats_due_ = Clock::now() + std::chrono::seconds(1);
  if (!daemon_.HasRoom()) return;
  are_stats_unreported_ = false;
  std::array<uint64_t, 2 + kDropReasons> counters = {received_bytes_, sent_bytes_};
  std::ranges::copy(dropped_, counters.begin() + 2);
  for (uint64_t& counter : counters) counter = htobe64(counter);
  daemon_.QueueEvent(Event::kStats, {reinterpret_cast<const uint8_t*>(counters.data()), sizeof counters});
  for (uint8_t key_id = 0; key_id < keys_.size(); key_id++) {
    if (keys_[key_id] && keys_[key_id]->NeedsRekey()) daemon_.QueueEvent(Event::kRekeyNeeded, {&key_id, 1});
  }
}
