#pragma once

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <memory>

#include "bytes.h"

// Authenticates OpenVPN control packets by their tls-auth HMAC or tls-crypt tag.
//
// Only packets that pass are forwarded to the daemon. The daemon runs as root and serves every path, so it must neither
// parse unauthenticated bytes nor be flooded with them. Replays are not detected here: see ControlRateLimiter.
class ControlAuth {
 public:
  static constexpr size_t kMaxControlBytes = 2048;
  static constexpr size_t kCryptKeyBytes = 32;

  ~ControlAuth() {
    OPENSSL_cleanse(key_.data(), key_.size());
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

  // Sets the keys of dynamic tls-crypt, which protects renegotiations: the peer's cipher key, then its HMAC key.
  // With empty `keys`, renegotiations use tls-auth. Returns false for any other size.
  bool SetTlsCryptKeys(View keys) {
    OPENSSL_cleanse(crypt_keys_.data(), crypt_keys_.size());
    has_crypt_keys_ = keys.size() == crypt_keys_.size();
    if (has_crypt_keys_) std::ranges::copy(keys, crypt_keys_.begin());
    return has_crypt_keys_ || keys.empty();
  }

  // Returns whether the packet is authentic. Key id 0 is a session's first handshake, which always uses tls-auth.
  bool Verify(View packet) const {
    if (packet.empty() || packet.size() > kMaxControlBytes) return false;
    const bool is_renegotiation = (packet[0] & 7) != 0;
    return has_crypt_keys_ && is_renegotiation ? VerifyTlsCrypt(packet) : VerifyTlsAuth(packet);
  }

 private:
  static constexpr size_t kHeaderBytes = 9;  // The opcode and key id (1), and the session id (8).
  static constexpr size_t kReplayBytes = 8;  // The replay id: a packet id (4) and a timestamp (4).
  static constexpr size_t kTagBytes = 32;

  // On the wire:     header | HMAC | replay id | body
  // The HMAC covers: replay id | header | body
  bool VerifyTlsAuth(View packet) const {
    const size_t body_start = kHeaderBytes + mac_bytes_ + kReplayBytes;
    if (digest_ == nullptr || packet.size() <= body_start) return false;
    std::array<uint8_t, kMaxControlBytes> text;
    uint8_t* end = std::copy_n(&packet[body_start - kReplayBytes], kReplayBytes, text.data());
    end = std::copy_n(packet.data(), kHeaderBytes, end);
    end = std::copy_n(&packet[body_start], packet.size() - body_start, end);
    std::array<uint8_t, EVP_MAX_MD_SIZE> mac;
    const auto length = static_cast<size_t>(end - text.data());
    return HMAC(digest_, key_.data(), static_cast<int>(mac_bytes_), text.data(), length, mac.data(), nullptr) != nullptr &&
           CRYPTO_memcmp(mac.data(), &packet[kHeaderBytes], mac_bytes_) == 0;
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
  std::array<uint8_t, EVP_MAX_MD_SIZE> key_{};
  std::array<uint8_t, 2 * kCryptKeyBytes> crypt_keys_{};
  bool has_crypt_keys_ = false;
};
