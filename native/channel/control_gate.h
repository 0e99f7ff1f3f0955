#pragma once

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <memory>

#include "bytes.h"

// Checks tls-auth and tls-crypt, so that no stranger's bytes reach the daemon, which is root and has every path to look after.
class ControlGate {
 public:
  static constexpr size_t kLargestPacket = 2048;
  static constexpr size_t kCryptKeyBytes = 32;

  ~ControlGate() {
    OPENSSL_cleanse(key_.data(), key_.size());
    SetCryptKeys({});
  }

  bool SetKey(const EVP_MD* digest, View key) {
    if (digest == nullptr || key.size() != static_cast<size_t>(EVP_MD_size(digest))) return false;
    digest_ = digest;
    mac_bytes_ = key.size();
    std::copy(key.begin(), key.end(), key_.begin());
    return true;
  }

  // A cipher key and an HMAC key for the packets of renegotiations, or nothing if those go under tls-auth.
  bool SetCryptKeys(View keys) {
    OPENSSL_cleanse(crypt_keys_.data(), crypt_keys_.size());
    has_crypt_keys_ = keys.size() == crypt_keys_.size();
    if (has_crypt_keys_) std::ranges::copy(keys, crypt_keys_.begin());
    return has_crypt_keys_ || keys.empty();
  }

  bool Admits(View packet) const {
    if (packet.empty() || packet.size() > kLargestPacket) return false;
    const bool is_renegotiation = (packet[0] & 7) != 0;
    return has_crypt_keys_ && is_renegotiation ? PassesTlsCrypt(packet) : PassesTlsAuth(packet);
  }

 private:
  // The opcode and the session id; a counter and a time.
  static constexpr size_t kHeadBytes = 9, kReplayBytes = 8, kTagBytes = 32;

  bool PassesTlsAuth(View packet) const {
    const size_t rest = kHeadBytes + mac_bytes_ + kReplayBytes;
    if (digest_ == nullptr || packet.size() <= rest) return false;
    // What is signed has the replay id first.
    std::array<uint8_t, kLargestPacket> text;
    uint8_t* end = std::copy_n(&packet[rest - kReplayBytes], kReplayBytes, text.data());
    end = std::copy_n(packet.data(), kHeadBytes, end);
    end = std::copy_n(&packet[rest], packet.size() - rest, end);
    std::array<uint8_t, EVP_MAX_MD_SIZE> mac;
    const auto length = static_cast<size_t>(end - text.data());
    return HMAC(digest_, key_.data(), static_cast<int>(mac_bytes_), text.data(), length, mac.data(), nullptr) != nullptr &&
           CRYPTO_memcmp(mac.data(), &packet[kHeadBytes], mac_bytes_) == 0;
  }

  // The tag is an HMAC of the clear text, and the start of the tag is the IV.
  bool PassesTlsCrypt(View packet) const {
    constexpr size_t kTag = kHeadBytes + kReplayBytes, kBody = kTag + kTagBytes;
    if (packet.size() <= kBody) return false;
    std::array<uint8_t, kLargestPacket> text;
    std::copy_n(packet.data(), kTag, text.data());
    const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
    int length = 0;
    std::array<uint8_t, EVP_MAX_MD_SIZE> mac;
    return context && EVP_DecryptInit_ex(context.get(), EVP_aes_256_ctr(), nullptr, crypt_keys_.data(), &packet[kTag]) == 1 &&
           EVP_DecryptUpdate(context.get(), &text[kTag], &length, &packet[kBody], static_cast<int>(packet.size() - kBody)) == 1 &&
           HMAC(EVP_sha256(), &crypt_keys_[kCryptKeyBytes], kCryptKeyBytes, text.data(), kTag + static_cast<size_t>(length),
                mac.data(), nullptr) != nullptr &&
           CRYPTO_memcmp(mac.data(), &packet[kTag], kTagBytes) == 0;
  }

  const EVP_MD* digest_ = nullptr;
  size_t mac_bytes_ = 0;
  std::array<uint8_t, EVP_MAX_MD_SIZE> key_{};
  std::array<uint8_t, 2 * kCryptKeyBytes> crypt_keys_{};
  bool has_crypt_keys_ = false;
};
