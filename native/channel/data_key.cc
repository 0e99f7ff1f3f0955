// For EVP_CIPHER_meth_dup, below.
#define OPENSSL_SUPPRESS_DEPRECATED
#include "data_key.h"

#include <openssl/crypto.h>

#include <map>

namespace {
// Offsets in a datagram.
constexpr size_t kPacketId = 4, kTag = 8;
constexpr size_t kTagBytes = 16, kKeyBytes = 32;

// The providers of OpenSSL 3.0 look up the IV's length and the tag by name, for each packet. That takes a fifth of the
// time for a full one. A copy of a built-in cipher runs the same assembly with no provider, as in OpenSSL 1.1.
// Later releases have faster lookups, and FIPS mode needs its provider.
const EVP_CIPHER* WithoutLookups(const EVP_CIPHER* cipher) {
#if OPENSSL_VERSION_MAJOR == 3 && OPENSSL_VERSION_MINOR == 0 && !defined(OPENSSL_NO_DEPRECATED_3_0)
  if (OPENSSL_version_minor() > 0 || EVP_default_properties_is_fips_enabled(nullptr)) return cipher;
  static auto& copies = *new std::map<const EVP_CIPHER*, const EVP_CIPHER*>;
  if (!copies[cipher]) copies[cipher] = EVP_CIPHER_meth_dup(cipher);
  if (copies[cipher]) return copies[cipher];
#endif
  return cipher;
}

}  // namespace

// Freeing the context wipes the key schedule.
DataKey::Direction::~Direction() {
  EVP_CIPHER_CTX_free(context);
  OPENSSL_cleanse(nonce.data(), nonce.size());
}

bool DataKey::Direction::Init(const EVP_CIPHER* cipher, const uint8_t* material, bool encrypts) {
  std::copy_n(material + kKeyBytes, 8, nonce.begin() + 4);
  context = EVP_CIPHER_CTX_new();
  return context != nullptr && EVP_CipherInit_ex(context, WithoutLookups(cipher), nullptr, material, nullptr, encrypts) == 1;
}

bool DataKey::Direction::Crypt(const uint8_t* header, View in, uint8_t* out) {
  std::copy_n(header + kPacketId, 4, nonce.begin());
  int written;
  return EVP_CipherInit_ex(context, nullptr, nullptr, nullptr, nonce.data(), -1) == 1 &&
         EVP_CipherUpdate(context, nullptr, &written, header, kTag) == 1 &&
         EVP_CipherUpdate(context, out, &written, in.data(), static_cast<int>(in.size())) == 1;
}

std::unique_ptr<DataKey> DataKey::Create(const EVP_CIPHER* cipher, uint8_t key_id, uint32_t peer_id,
                                       std::span<const uint8_t, kMaterialBytes> material, KeyUsage limit) {
  std::unique_ptr<DataKey> key(new DataKey);
  key->first_word_ = uint32_t{kDataOpcode} << 27 | (key_id & 7u) << 24 | (peer_id & 0xff'ffff);
  key->limit_ = limit;
  const bool is_initialised = cipher != nullptr && key->send_.Init(cipher, &material[0], true) &&
                       key->receive_.Init(cipher, &material[kMaterialBytes / 2], false);
  return is_initialised ? std::move(key) : nullptr;
}

bool DataKey::Seal(View packet, uint8_t* out) {
  if (send_.usage.HasReached(limit_)) return false;
  // Count first, so that a packet id is never used again, even if encryption fails.
  send_.usage.Count(packet.size());
  Put32(out, first_word_);
  Put32(out + kPacketId, static_cast<uint32_t>(send_.usage.packets));
  int written;
  return send_.Crypt(out, packet, out + kDataHeaderBytes) &&
         EVP_CipherFinal_ex(send_.context, out + kTag, &written) == 1 &&
         EVP_CIPHER_CTX_ctrl(send_.context, EVP_CTRL_AEAD_GET_TAG, kTagBytes, out + kTag) == 1;
}

DataKey::OpenResult DataKey::Open(Bytes datagram) {
  if (datagram.size() <= kDataHeaderBytes) return OpenResult::kMalformed;
  const uint32_t id = Get32(&datagram[kPacketId]);
  if (!window_.IsFresh(id)) return OpenResult::kReplayed;
  const Bytes payload = datagram.subspan(kDataHeaderBytes);
  int written;
  const bool is_authentic = receive_.Crypt(datagram.data(), payload, payload.data()) &&
                            EVP_CIPHER_CTX_ctrl(receive_.context, EVP_CTRL_AEAD_SET_TAG, kTagBytes, &datagram[kTag]) == 1 &&
                            EVP_CipherFinal_ex(receive_.context, &datagram[kTag], &written) == 1;
  if (!is_authentic) return OpenResult::kUnauthentic;
  const OpenResult result = window_.IsNewest(id) ? OpenResult::kNewest : OpenResult::kReordered;
  window_.Record(id);
  receive_.usage.Count(payload.size());
  return result;
}

bool DataKey::NeedsRekey() const {
  const KeyUsage half = {limit_.packets / 2, limit_.blocks / 2};
  return send_.usage.HasReached(half) || receive_.usage.HasReached(half);
}
