#pragma once

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "bytes.h"

// P_CONTROL_HARD_RESET_CLIENT_V2 and P_CONTROL_HARD_RESET_SERVER_V2.
constexpr uint8_t kClientResetOpcode = 7, kServerResetOpcode = 8;

using SessionId = uint64_t;

// The fields of a control packet that show whether it is fresh.
struct ControlFields {
  uint8_t opcode, key_id;
  SessionId sender_id;
  // The timestamp in the high half, and the packet id in the low half. It rises with each packet of a session.
  uint64_t replay_id;
  // It is under tls-crypt.
  bool is_encrypted;
  // Only a packet with acks has it. It is not read under tls-crypt.
  std::optional<SessionId> receiver_id;
};

// Authenticates OpenVPN control packets by their tls-auth HMAC or tls-crypt tag.
//
// Only packets that pass are forwarded to the daemon. The daemon runs as root and serves every path, so it must neither
// parse unauthenticated bytes nor be flooded with them. Replays are not detected here: see ControlFilter.
class ControlAuth {
 public:
  static constexpr size_t kMaxControlBytes = 2048;
  static constexpr size_t kCryptKeyBytes = 32;

  ~ControlAuth() {
    OPENSSL_cleanse(key_.data(), key_.size());
    OPENSSL_cleanse(answer_key_.data(), answer_key_.size());
    SetTlsCryptKeys({});
  }

  // Sets the HMAC key that the peer signs with. Returns false if `digest` is null or the key is not of its size.
  bool SetTlsAuthKey(const EVP_MD* digest, View key) {
    if (digest == nullptr || key.size() != static_cast<size_t>(EVP_MD_size(digest))) return false;
    digest_ = digest;
    mac_bytes_ = key.size();
    std::copy(key.begin(), key.end(), key_.begin());
    return true;
  }

  // Sets the HMAC key and the replay id of a server's answers to hard resets. Call SetTlsAuthKey first.
  // Returns false if either has a wrong size.
  bool SetAnswerKey(View key, View replay_id) {
    if (key.size() != mac_bytes_ || replay_id.size() != kReplayBytes) return false;
    std::ranges::copy(key, answer_key_.begin());
    std::ranges::copy(replay_id, answer_replay_id_.begin());
    return true;
  }

  // Sets the keys of dynamic tls-crypt, which protects renegotiations: the peer's cipher key, then its HMAC key.
  // With empty `keys`, renegotiations use tls-auth. Returns false for any other size.
  bool SetTlsCryptKeys(View keys) {
    OPENSSL_cleanse(crypt_keys_.data(), crypt_keys_.size());
    has_crypt_keys_ = keys.size() == crypt_keys_.size();
    if (has_crypt_keys_) std::ranges::copy(keys, crypt_keys_.begin());
    return has_crypt_keys_ || keys.empty();
  }

  // Returns whether the packet is authentic.
  bool Verify(View packet) const {
    if (packet.empty() || packet.size() > kMaxControlBytes) return false;
    return UsesTlsCrypt(packet) ? VerifyTlsCrypt(packet) : VerifyTlsAuth(packet);
  }

  // Reads a packet that has passed Verify, which also ensures that it has a body.
  ControlFields FieldsOf(View packet) const {
    const bool is_encrypted = UsesTlsCrypt(packet);
    const View replay_id = packet.subspan(kHeaderBytes + (is_encrypted ? 0 : mac_bytes_), kReplayBytes);
    ControlFields fields = {static_cast<uint8_t>(packet[0] >> 3), static_cast<uint8_t>(packet[0] & 7), Get64(&packet[1]),
                            uint64_t{Get32(&replay_id[4])} << 32 | Get32(&replay_id[0]), is_encrypted, std::nullopt};
    if (is_encrypted) return fields;
    // The body starts with the number of acks (1), the acks (4 each) and, if there are any, the receiver's session id.
    const View body = packet.subspan(kHeaderBytes + mac_bytes_ + kReplayBytes);
    const size_t acks = body[0], receiver_start = 1 + 4 * acks;
    if (acks > 0 && body.size() >= receiver_start + sizeof(SessionId)) fields.receiver_id = Get64(&body[receiver_start]);
    return fields;
  }

  // Returns a server's hard reset, which acknowledges the client's. Returns nothing if OpenSSL fails.
  std::vector<uint8_t> AnswerReset(SessionId own_id, SessionId client_id) const {
    // One ack, for message 0 (1 + 4) | the client's session id (8) | our message id, 0 (4)
    constexpr size_t kBodyBytes = 17;
    const size_t body_start = kHeaderBytes + mac_bytes_ + kReplayBytes;
    std::vector<uint8_t> packet(body_start + kBodyBytes);
    packet[0] = kServerResetOpcode << 3;
    Put64(&packet[1], own_id);
    std::ranges::copy(answer_replay_id_, &packet[kHeaderBytes + mac_bytes_]);
    packet[body_start] = 1;
    Put64(&packet[body_start + 5], client_id);
    if (!ComputeTlsAuthMac(answer_key_, packet, &packet[kHeaderBytes])) packet.clear();
    return packet;
  }

 private:
  static constexpr size_t kHeaderBytes = 9;  // The opcode and key id (1), and the session id (8).
  static constexpr size_t kReplayBytes = 8;  // The replay id: a packet id (4) and a timestamp (4).
  static constexpr size_t kTagBytes = 32;
  using MacKey = std::array<uint8_t, EVP_MAX_MD_SIZE>;

  // Key id 0 is a session's first handshake, which always uses tls-auth.
  bool UsesTlsCrypt(View packet) const { return has_crypt_keys_ && (packet[0] & 7) != 0; }

  // On the wire:     header | HMAC | replay id | body
  // The HMAC covers: replay id | header | body
  bool ComputeTlsAuthMac(const MacKey& key, View packet, uint8_t* mac) const {
    const size_t body_start = kHeaderBytes + mac_bytes_ + kReplayBytes;
    if (digest_ == nullptr || packet.size() <= body_start) return false;
    std::array<uint8_t, kMaxControlBytes> text;
    uint8_t* end = std::copy_n(&packet[body_start - kReplayBytes], kReplayBytes, text.data());
    end = std::copy_n(packet.data(), kHeaderBytes, end);
    end = std::copy_n(&packet[body_start], packet.size() - body_start, end);
    const auto length = static_cast<size_t>(end - text.data());
    return HMAC(digest_, key.data(), static_cast<int>(mac_bytes_), text.data(), length, mac, nullptr) != nullptr;
  }

  bool VerifyTlsAuth(View packet) const {
    std::array<uint8_t, EVP_MAX_MD_SIZE> mac;
    return ComputeTlsAuthMac(key_, packet, mac.data()) && CRYPTO_memcmp(mac.data(), &packet[kHeaderBytes], mac_bytes_) == 0;
  }

  // On the wire:    header | replay id | tag | body, encrypted with AES-256-CTR
  // The tag covers: header | replay id | body in clear, with HMAC-SHA256
  // The IV is the first 16 bytes of the tag. The clear text is only used for this check; the daemon decrypts again.
  bool VerifyTlsCrypt(View packet) const {
    constexpr size_t kTag = kHeaderBytes + kReplayBytes, kBody = kTag + kTagBytes;
    if (packet.size() <= kBody) return false;
    std::array<uint8_t, kMaxControlBytes> text;
    std::copy_n(packet.data(), kTag, text.data());
    const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
    int length = 0;
    std::array<uint8_t, EVP_MAX_MD_SIZE> mac;
    const auto body_bytes = static_cast<int>(packet.size() - kBody);
    const bool is_decrypted =
        context && EVP_DecryptInit_ex(context.get(), EVP_aes_256_ctr(), nullptr, crypt_keys_.data(), &packet[kTag]) == 1 &&
        EVP_DecryptUpdate(context.get(), &text[kTag], &length, &packet[kBody], body_bytes) == 1;
    if (!is_decrypted) return false;
    const uint8_t* const hmac_key = &crypt_keys_[kCryptKeyBytes];
    const size_t text_bytes = kTag + static_cast<size_t>(length);
    return HMAC(EVP_sha256(), hmac_key, kCryptKeyBytes, text.data(), text_bytes, mac.data(), nullptr) != nullptr &&
           CRYPTO_memcmp(mac.data(), &packet[kTag], kTagBytes) == 0;
  }

  const EVP_MD* digest_ = nullptr;
  size_t mac_bytes_ = 0;
  MacKey key_{}, answer_key_{};
  std::array<uint8_t, kReplayBytes> answer_replay_id_{};
  std::array<uint8_t, 2 * kCryptKeyBytes> crypt_keys_{};
  bool has_crypt_keys_ = false;
};
