// AEAD encryption of OpenVPN's data packets (P_DATA_V2), with AES-GCM or ChaCha20-Poly1305.
//
//   bytes   1                 3         4           16    the rest
//           opcode | key id   peer id   packet id   tag   encrypted payload
//
// The first 8 bytes are the associated data (RFC 5116). The nonce is the packet id, followed by the key's implicit IV.
#pragma once

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "bytes.h"
#include "replay_window.h"

constexpr uint8_t kDataOpcode = 9;
// All that comes before the payload, the tag included.
constexpr size_t kDataHeaderBytes = 24;

// The first byte of every OpenVPN packet has the opcode (5 bits) and the key id (3 bits).
inline uint8_t OpcodeOf(View datagram) { return datagram[0] >> 3; }
inline uint8_t KeyIdOf(View datagram) { return datagram[0] & 7; }

// How much one direction of a key has been used. AES-GCM is safe while the number of packets plus the number of 16-byte
// plaintext blocks is at most 2^36. `blocks` holds that sum.
struct KeyUsage {
  uint64_t packets = 0, blocks = 0;

  bool HasReached(const KeyUsage& limit) const { return packets >= limit.packets || blocks >= limit.blocks; }

  void Count(size_t bytes) {
    packets++;
    blocks += 1 + (bytes + 15) / 16;
  }
};

// The send and receive keys of one key id, with their packet counter and replay window.
class DataKey {
 public:
  // For each direction, sending first: the cipher key (32 bytes) and the implicit IV (8).
  static constexpr size_t kMaterialBytes = 80;
  // Seal refuses from here on. The packet id therefore cannot wrap, and no nonce is used twice.
  static constexpr KeyUsage kUsageLimit = {0xff00'0000, (1ull << 36) - 8192};

  enum class OpenResult {
    kNewest,       // Authentic, with the highest packet id so far.
    kReordered,    // Authentic, with a lower packet id that is inside the replay window and not seen before.
    kMalformed,    // Too short to have a payload.
    kReplayed,     // Its packet id was seen before, or is behind the replay window. The tag was not checked.
    kUnauthentic,  // Its tag is wrong.
  };

  // Returns null if OpenSSL lacks the cipher. Packet ids start at 1, so the same material must never be used twice.
  static std::unique_ptr<DataKey> Create(const EVP_CIPHER* cipher, uint8_t key_id, uint32_t peer_id,
                                       std::span<const uint8_t, kMaterialBytes> material, KeyUsage limit = kUsageLimit);

  // Encrypts `packet` into a whole datagram at `out`, which needs room for kDataHeaderBytes more than the packet.
  // Returns false, and `out` must not be sent, if the key has reached its limit or OpenSSL fails.
  bool Seal(View packet, uint8_t* out);

  // Checks and decrypts a datagram in place. After kNewest or kReordered, the clear packet starts at kDataHeaderBytes.
  // After any other result the datagram must be dropped, and the replay window has not changed.
  OpenResult Open(Bytes datagram);

  // True once either direction has used half of the limit. Receiving counts too, as the peer may not keep such a limit.
  bool NeedsRekey() const;

 private:
  struct Direction {
    ~Direction();
    bool Init(const EVP_CIPHER* cipher, const uint8_t* material, bool encrypts);
    // Sets the nonce, adds the associated data, and encrypts or decrypts `in`. The caller handles the tag.
    bool Crypt(const uint8_t* header, View in, uint8_t* out);

    EVP_CIPHER_CTX* context = nullptr;
    std::array<uint8_t, 12> nonce{};
    KeyUsage usage;
  };

  DataKey() = default;
  // A copy would reuse nonces.
  DataKey(const DataKey&) = delete;

  Direction send_, receive_;
  ReplayWindow window_;
  // The opcode, key id and peer id, with which every sent packet starts.
  uint32_t first_word_ = 0;
  KeyUsage limit_;
};
