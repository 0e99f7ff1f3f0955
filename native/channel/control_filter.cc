#include "control_filter.h"

#include <stdexcept>

namespace {

bool IsSameSender(const Endpoints& one, const Endpoints& other) {
  return one.remote_address == other.remote_address && one.remote_port == other.remote_port;
}

}  // namespace

void ControlFilter::Listen(std::span<const uint8_t, kSecretBytes> secret) {
  is_server_ = true;
  std::ranges::copy(secret, secret_.begin());
}

void ControlFilter::Dial(SessionId own_id) {
  sessions_.clear();
  dialling_id_ = own_id;
}

void ControlFilter::MoveActive(const Endpoints& to) {
  for (Session& session : sessions_) {
    if (session.own_id == active_id_) session.endpoints = to;
  }
}

ControlFilter::Verdict ControlFilter::Judge(const ControlFields& packet, const Endpoints& from, Time now) {
  const auto session = std::ranges::find(sessions_, packet.sender_id, &Session::peer_id);
  const bool is_known = session != sessions_.end();
  if (packet.opcode == kClientResetOpcode) return is_server_ && !is_known ? JudgeReset(packet, from, now) : Verdict::kDrop;

  if (!is_known) {
    if (!StartsSession(packet, from, now) || !other_limit_.Take(now)) return Verdict::kDrop;
    AddSession(packet, from, now).auth_window.Record(packet.replay_id);
    dialling_id_.reset();
    return is_server_ ? Verdict::kNewSession : Verdict::kForward;
  }

  // The address is checked first. Otherwise a copy from elsewhere would use up the replay id of the client's own packet.
  if (is_server_ && !IsSameSender(from, session->endpoints)) return Verdict::kDrop;
  ReplayWindow& window = packet.is_encrypted ? session->crypt_window : session->auth_window;
  RateLimit& limit = session->own_id == active_id_ ? active_limit_ : other_limit_;
  if (!window.IsFresh(packet.replay_id) || !limit.Take(now)) return Verdict::kDrop;
  window.Record(packet.replay_id);
  return Verdict::kForward;
}

SessionId ControlFilter::CookieFor(SessionId client_id, const Endpoints& from, Time now) const {
  std::array<uint8_t, 22> text;
  Put64(&text[0], client_id);
  Put32(&text[8], from.remote_address);
  Put16(&text[12], from.remote_port);
  Put64(&text[14], static_cast<uint64_t>(now.time_since_epoch() / kCookieSlot));
  std::array<uint8_t, EVP_MAX_MD_SIZE> mac;
  if (HMAC(EVP_sha256(), secret_.data(), kSecretBytes, text.data(), text.size(), mac.data(), nullptr) == nullptr) {
    throw std::runtime_error("OpenSSL lacks SHA256");
  }
  return Get64(mac.data());
}

// There is no rate limit here, as replays could fill it. Instead, each reset is answered for only a short time.
ControlFilter::Verdict ControlFilter::JudgeReset(const ControlFields& packet, const Endpoints& from, Time now) {
  if (packet.key_id != 0) return Verdict::kDrop;
  // To forget a reset means to answer it again. That is better than to refuse a new one.
  if (resets_.size() > kMaxResets) resets_.clear();
  const auto [entry, is_new] = resets_.try_emplace({packet.sender_id, packet.replay_id}, SeenReset{now, from});
  SeenReset& seen = entry->second;
  if (!is_new && (now - seen.first_seen > kResetLifetime || from == seen.last_answered)) return Verdict::kDrop;
  seen.last_answered = from;
  return Verdict::kAnswer;
}

bool ControlFilter::StartsSession(const ControlFields& packet, const Endpoints& from, Time now) const {
  if (packet.key_id != 0 || !packet.receiver_id) return false;
  if (!is_server_) return packet.opcode == kServerResetOpcode && packet.receiver_id == dialling_id_;
  return packet.receiver_id == CookieFor(packet.sender_id, from, now) ||
         packet.receiver_id == CookieFor(packet.sender_id, from, now - kCookieSlot);
}

ControlFilter::Session& ControlFilter::AddSession(const ControlFields& packet, const Endpoints& from, Time now) {
  // After two slots, a session's cookie has expired and the daemon has given up on its first handshake.
  const auto is_inactive = [this](const Session& session) { return session.own_id != active_id_; };
  std::erase_if(sessions_, [&](const Session& session) { return is_inactive(session) && now - session.started > 2 * kCookieSlot; });
  if (sessions_.size() >= kMaxSessions) sessions_.erase(std::ranges::find_if(sessions_, is_inactive));
  return sessions_.emplace_back(Session{*packet.receiver_id, packet.sender_id, from, now});
}

bool ControlFilter::RateLimit::Take(Time now) {
  if (now >= second_ends) *this = {now + std::chrono::seconds(1), 0};
  return packets++ < kMaxPacketsPerSecond;
}
