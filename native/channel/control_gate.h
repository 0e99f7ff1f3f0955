#pragma once

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "bytes.h"

// Checks tls-auth, so that no stranger's bytes reach the daemon, which is root and has every path to look after.
class ControlGate {
 public:
  static constexpr size_t kLargestPacket = 2048;

  ~ControlGate() { OPENSSL_cleanse(key_.data(), key_.size()); }

  bool SetKey(const EVP_MD* digest, View key) {
    if (digest == nullptr || key.size() != static_cast<size_t>(EVP_MD_size(digest))) return false;
    digest_ = digest;
    mac_bytes_ = key.size();
    std::copy(key.begin(), key.end(), key_.begin());
    return true;
  }

  bool Admits(View packet) const {
    const size_t rest = kHeadBytes + mac_bytes_ + kReplayBytes;
    if (digest_ == nullptr || packet.size() <= rest || packet.size() > kLargestPacket) return false;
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

 private:
  // The opcode and the session id; a counter and a time.
  static constexpr size_t kHeadBytes = 9, kReplayBytes = 8;

  const EVP_MD* digest_ = nullptr;
  size_t mac_bytes_ = 0;
  std::array<uint8_t, EVP_MAX_MD_SIZE> key_{};
};
