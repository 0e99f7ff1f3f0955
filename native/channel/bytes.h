// Byte spans, big-endian fields and the Internet checksum (RFC 1071).
#pragma once

#include <arpa/inet.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

using Bytes = std::span<uint8_t>;
using View = std::span<const uint8_t>;
using Packet = std::vector<uint8_t>;

inline uint16_t Get16(const uint8_t* at) { return static_cast<uint16_t>(at[0] << 8 | at[1]); }
inline uint32_t Get32(const uint8_t* at) { return uint32_t{Get16(at)} << 16 | Get16(at + 2); }
inline uint64_t Get64(const uint8_t* at) { return uint64_t{Get32(at)} << 32 | Get32(at + 4); }

inline void Put16(uint8_t* at, size_t value) {
  at[0] = static_cast<uint8_t>(value >> 8);
  at[1] = static_cast<uint8_t>(value);
}

inline void Put32(uint8_t* at, uint32_t value) {
  Put16(at, value >> 16);
  Put16(at + 2, value);
}

inline void Put64(uint8_t* at, uint64_t value) {
  Put32(at, static_cast<uint32_t>(value >> 32));
  Put32(at + 4, static_cast<uint32_t>(value));
}

// Adds the carries back in, until the sum fits in 16 bits.
inline uint16_t Fold(uint64_t sum) {
  while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(sum);
}

// Returns the one's complement sum of the big-endian 16-bit words in `data`. The sum does not depend on byte order
// (RFC 1071, section 2), so it adds native 32-bit words, which the compiler can vectorise, and swaps once at the end.
inline uint32_t OnesComplementSum(View data) {
  uint64_t sum = 0;
  const size_t words = data.size() / 4;
  for (size_t index = 0; index < words; index++) {
    uint32_t word;
    std::memcpy(&word, data.data() + 4 * index, 4);
    sum += word;
  }
  uint32_t tail = 0;
  if (data.size() % 4 != 0) std::memcpy(&tail, data.data() + 4 * words, data.size() % 4);
  return ntohs(Fold(sum + tail));
}

// Turns a sum into the value of a checksum field. Gives 0 if the summed bytes included a correct checksum.
inline uint16_t Checksum(uint64_t sum) { return static_cast<uint16_t>(~Fold(sum)); }
