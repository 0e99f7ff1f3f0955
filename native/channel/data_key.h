// One generation of keys for DATA_V2 packets: an opcode and key id, a peer id, a packet id, the tag, and the payload.
#pragma once

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "bytes.h"
#include "replay_window.h"

constexpr uint8_t kDataOpcode = 9;
constexpr size_t kDataHeaderBytes = 24;
inline uint8_t OpcodeOf(View datagram) { return datagram[0] >> 3; }
inline uint8_t KeyIdOf(View datagram) { return datagram[0] & 7; }

// How much one direction of a key has done. AES-GCM is safe while packets and blocks add up to 2^36 at most.
struct Usage {
  uint64_t packets = 0, blocks = 0;

  bool Reaches(const Usage& limit) const { return packets >= limit.packets || blocks >= limit.blocks; }
  void Count(size_t bytes) { packets++, blocks += 1 + (bytes + 15) / 16; }
};

class DataKey {
 public:
  // For each direction, sending first: 32 bytes of key and the nonce's last 8.
  static constexpr size_t kMaterialBytes = 80;
  // No packet is sealed beyond this, so the packet id, which makes the nonce, cannot wrap.
  static constexpr Usage kMost = {0xff00'0000, (1ull << 36) - 8192};

  enum class Verdict { kNewest, kLate, kMalformed, kReplayed, kUnauthentic };

  // Null if OpenSSL lacks the cipher.
  static std::unique_ptr<DataKey> Make(const EVP_CIPHER* cipher, uint8_t key_id, uint32_t peer_id,
                                       std::span<const uint8_t, kMaterialBytes> material, Usage most = kMost);

  // `out` takes kDataHeaderBytes more than the packet. False once the key is used up.
  bool Seal(View packet, uint8_t* out);
  // Decrypts in place. Only after kNewest or kLate does the packet follow the header.
  Verdict Open(Bytes datagram);
  // Half used up in either direction, as the peer may not count for itself.
  bool IsWorn() const;

 private:
  struct Direction {
    ~Direction();
    bool Init(const EVP_CIPHER* cipher, const uint8_t* material, bool encrypts);
    bool Run(const uint8_t* header, View in, uint8_t* out);

    EVP_CIPHER_CTX* context = nullptr;
    std::array<uint8_t, 12> nonce{};
    Usage usage;
  };

  DataKey() = default;
  // A copy would seal with the same nonces.
  DataKey(const DataKey&) = delete;

  Direction sending_, receiving_;
  ReplayWindow window_;
  uint32_t first_word_ = 0;
  Usage most_;
};
