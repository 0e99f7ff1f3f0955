// Decides which authentic control packets reach the daemon, so that a replay costs the daemon nothing.
//
// Anyone who has recorded the path's traffic has authentic packets, and can send them from any address. A packet is
// passed on only if it proves that it is fresh, by a value that this process or the daemon chose at random:
//
//   a packet of a known session   has a replay id that the session's window has not seen
//   a server's new session        echoes a cookie that we made for that client and address in the last minute
//   a client's new session        echoes the session id that we are dialling with
//
// A client's first packet, the hard reset, can prove nothing. A server answers it here with the cookie, as TCP does with
// SYN cookies. No decision compares the peer's timestamps with a clock, or needs state from before a restart.
#pragma once

#include <deque>
#include <map>

#include "clock.h"
#include "control_auth.h"
#include "replay_window.h"
#include "udp_socket.h"

class ControlFilter {
 public:
  static constexpr size_t kSecretBytes = 32;

  enum class Verdict {
    kDrop,        // Stale, or over the rate limit.
    kAnswer,      // A hard reset. Send the client its cookie.
    kNewSession,  // The first packet that echoes a cookie. The daemon must start a session with it.
    kForward,     // A fresh packet of a session that the daemon knows.
  };

  ~ControlFilter() { OPENSSL_cleanse(secret_.data(), secret_.size()); }

  // Makes this a server's filter. `secret` must be random, and new for each process.
  void Listen(std::span<const uint8_t, kSecretBytes> secret);
  // Makes this a client's filter. Forgets every session, and waits for the answer to the one with our id `own_id`.
  void Dial(SessionId own_id);
  // Names the session that carries traffic. It never expires, and has a rate limit of its own.
  void SetActive(SessionId own_id) { active_id_ = own_id; }
  // From now on, the active session's packets must come from there.
  void MoveActive(const Endpoints& to);

  // Judges a packet that has passed ControlAuth::Verify. Only a fresh packet counts against a rate limit.
  Verdict Judge(const ControlFields& packet, const Endpoints& from, Time now);
  // Returns the session id with which a server answers that client's hard reset.
  SessionId CookieFor(SessionId client_id, const Endpoints& from, Time now) const;

 private:
  // A cookie is valid in the time slot in which it was made, and in the next.
  static constexpr std::chrono::seconds kCookieSlot{30};
  // For this long after a hard reset is first seen, a copy from another address is answered too. The first to arrive
  // may have been an attacker's copy, which overtook the client's packet.
  static constexpr std::chrono::seconds kResetLifetime{2};
  static constexpr size_t kMaxResets = 16384, kMaxSessions = 1024, kMaxPacketsPerSecond = 500;

  // It outlives the daemon's session, so that its cookie cannot start a second one.
  struct Session {
    SessionId own_id, peer_id;
    Endpoints endpoints;
    Time started;
    // tls-auth and tls-crypt each count their own packets.
    ReplayWindow auth_window = {}, crypt_window = {};
  };

  struct SeenReset {
    Time first_seen;
    Endpoints last_answered;
  };

  // Protects the daemon from a holder of the tls-auth key, who can make any number of fresh packets.
  struct RateLimit {
    bool Take(Time now);

    Time second_ends;
    size_t packets = 0;
  };

  Verdict JudgeReset(const ControlFields& packet, const Endpoints& from, Time now);
  bool StartsSession(const ControlFields& packet, const Endpoints& from, Time now) const;
  Session& AddSession(const ControlFields& packet, const Endpoints& from, Time now);

  bool is_server_ = false;
  std::array<uint8_t, kSecretBytes> secret_{};
  std::optional<SessionId> dialling_id_, active_id_;
  // Oldest first.
  std::deque<Session> sessions_;
  // By the client's session id and the replay id. A client gives each retransmission a new replay id.
  std::map<std::pair<SessionId, uint64_t>, SeenReset> resets_;
  RateLimit active_limit_, other_limit_;
};
