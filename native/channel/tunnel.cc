#include "tunnel.h"

namespace {

std::array<uint8_t, 10> EncodeEndpoints(const Endpoints& endpoints) {
  std::array<uint8_t, 10> bytes;
  Put32(&bytes[0], ntohl(endpoints.remote_address));
  Put32(&bytes[4], ntohl(endpoints.local_address));
  Put16(&bytes[8], ntohs(endpoints.remote_port));
  return bytes;
}

}  // namespace

void Tunnel::HandleCommand(Command command, CommandBody body) {
  switch (command) {
    case Command::kSetTlsAuthKey: {
      const std::string digest = body.TakeString();
      if (!control_auth_.SetTlsAuthKey(EVP_get_digestbyname(digest.c_str()), body.TakeRest())) {
        throw std::runtime_error("OpenSSL lacks " + digest);
      }
      return;
    }
    case Command::kSendControl: {
      const Endpoints to = body.TakeEndpoints();
      const View packet = body.TakeRest();
      const UdpSocket::GsoBatch datagram[] = {{packet, packet.size()}};
      socket_.Send(datagram, to);
      return;
    }
    case Command::kSetPeer:
      send_queue_.Flush();
      peer_ = body.TakeEndpoints();
      control_filter_.SetActive(body.Take64());
      // A kPeerFloated for the previous client may still be in the pipe. Send another, so that the last one is right.
      is_float_unreported_ = is_server_;
      return;
    case Command::kInstallKey:
      return InstallKey(body);
    case Command::kSetSendKey:
      send_key_id_ = body.Take8() % keys_.size();
      return;
    case Command::kDeleteKey: {
      const uint8_t key_id = body.Take8();
      if (key_id == send_key_id_) send_key_id_.reset();
      keys_.at(key_id).reset();
      return;
    }
    case Command::kSendPing:
      return Send(kPingPayload);
    case Command::kSetMaxGsoBytes:
      return send_queue_.SetMaxGsoBytes(body.Take16());
    case Command::kSetSources:
      sources_.subnets.clear();
      while (!body.empty()) sources_.subnets.push_back({body.Take32(), body.Take32()});
      return;
    case Command::kDial:
      is_started_ = true;
      control_filter_.Dial(body.Take64());
      return socket_.ResetSourcePort();
    case Command::kListen: {
      is_server_ = is_started_ = true;
      control_filter_.Listen(body.Take(ControlFilter::kSecretBytes).first<ControlFilter::kSecretBytes>());
      const View replay_id = body.Take(8);
      if (!control_auth_.SetAnswerKey(body.TakeRest(), replay_id)) {
        throw std::runtime_error("the tls-auth key has a wrong size; build slicegate again");
      }
      return;
    }
    case Command::kSetTlsCryptKeys:
      if (!control_auth_.SetTlsCryptKeys(body.TakeRest())) {
        throw std::runtime_error("the tls-crypt keys have a wrong size; build slicegate again");
      }
      return;
    default:
      throw std::runtime_error("a command from the daemon is unknown; build slicegate again");
  }
}

void Tunnel::InstallKey(CommandBody body) {
  const std::string cipher = body.TakeString();
  const uint32_t ids = body.Take32();
  const auto key_id = static_cast<uint8_t>(ids >> 24);
  const auto material = body.Take(DataKey::kMaterialBytes).first<DataKey::kMaterialBytes>();
  keys_.at(key_id) = DataKey::Create(EVP_get_cipherbyname(cipher.c_str()), key_id, ids & 0xff'ffff, material);
  if (!keys_[key_id]) throw std::runtime_error("OpenSSL lacks " + cipher);
  last_generation_++;
  key_generations_[key_id] = last_generation_;
}

void Tunnel::Send(View payload) {
  const size_t bytes = kDataHeaderBytes + payload.size();
  if (!has_send_key() || bytes > SendQueue::kMaxDatagramBytes) return;
  if (!keys_[*send_key_id_]->Seal(payload, send_queue_.Reserve(bytes))) return;
  send_queue_.Commit(bytes);
  counters().sent_bytes += bytes;
}

void Tunnel::Receive(const std::function<void(InboundKind, Bytes)>& on_payload) {
  socket_.Receive([&](Bytes datagram, const Endpoints& from) {
    const auto [kind, payload, is_newest] = AuthenticateDatagram(datagram, control_auth_, keys_, sources_);
    if (!payload.empty()) counters().received_bytes += datagram.size();
    if (is_newest && is_server_) FloatPeer(KeyIdOf(datagram), from);

    if (IsDrop(kind)) counters().refused[static_cast<size_t>(kind)]++;
    else if (kind == InboundKind::kControl) HandleControlPacket(datagram, from);
    else if (kind != InboundKind::kPing) on_payload(kind, payload);
  });
}

void Tunnel::HandleControlPacket(View packet, const Endpoints& from) {
  // The filter must not start a session that the daemon never hears of.
  if (!daemon_.HasRoom()) return;
  const ControlFields fields = control_auth_.FieldsOf(packet);
  const Time now = Clock::now();
  switch (control_filter_.Judge(fields, from, now)) {
    case ControlFilter::Verdict::kDrop:
      counters().refused[static_cast<size_t>(InboundKind::kReplayed)]++;
      return;
    case ControlFilter::Verdict::kAnswer: {
      const SessionId cookie = control_filter_.CookieFor(fields.sender_id, from, now);
      const Packet answer = control_auth_.AnswerReset(cookie, fields.sender_id);
      const UdpSocket::GsoBatch datagram[] = {{answer, answer.size()}};
      if (!answer.empty()) socket_.Send(datagram, from);
      return;
    }
    case ControlFilter::Verdict::kNewSession:
      return daemon_.QueueEvent(slot_, Event::kNewSession, EncodeEndpoints(from), packet);
    case ControlFilter::Verdict::kForward:
      return daemon_.QueueEvent(slot_, Event::kControlPacket, EncodeEndpoints(from), packet);
  }
}

void Tunnel::FloatPeer(uint8_t key_id, const Endpoints& from) {
  // An attacker can hold back the last packet under an old key, and send it later from another address. It is still the
  // newest under that key, so a key that the peer has already replaced must not move the peer.
  if (key_generations_[key_id] < peer_generation_) return;
  peer_generation_ = key_generations_[key_id];
  if (from == peer_) return;
  peer_ = from;
  control_filter_.MoveActive(from);
  is_float_unreported_ = true;
}

Time Tunnel::deadline() const {
  if (!are_stats_unreported_) return kNever;
  // At a site with hundreds of idle paths, a report for each second's probes would keep the daemon busy.
  PathCounters but_traffic = counters_;
  but_traffic.received_bytes = reported_.received_bytes;
  but_traffic.sent_bytes = reported_.sent_bytes;
  but_traffic.queue_passed = reported_.queue_passed;
  const uint64_t bytes = counters_.received_bytes - reported_.received_bytes + counters_.sent_bytes - reported_.sent_bytes;
  return but_traffic == reported_ && bytes < 2048 ? stats_due_ + 4s : stats_due_;
}

void Tunnel::Report(Time now) {
  if (is_float_unreported_ && daemon_.HasRoom()) {
    daemon_.QueueEvent(slot_, Event::kPeerFloated, EncodeEndpoints(peer_));
    is_float_unreported_ = false;
  }
  if (now < deadline()) return;
  stats_due_ = now + 1s;
  if (daemon_.HasRoom()) ReportStats();
}

void Tunnel::ReportStats() {
  are_stats_unreported_ = false;
  reported_ = counters_;
  std::array<uint64_t, sizeof counters_ / sizeof(uint64_t)> totals;
  std::memcpy(totals.data(), &counters_, sizeof totals);
  for (uint64_t& total : totals) total = htobe64(total);
  daemon_.QueueEvent(slot_, Event::kStats, {reinterpret_cast<const uint8_t*>(totals.data()), sizeof totals});
  for (uint8_t key_id = 0; key_id < keys_.size(); key_id++) {
    if (keys_[key_id] && keys_[key_id]->NeedsRekey()) daemon_.QueueEvent(slot_, Event::kRekeyNeeded, {&key_id, 1});
  }
}
