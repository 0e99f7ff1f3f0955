#include "data_key.h"

#include <openssl/crypto.h>

namespace {
constexpr size_t kPacketId = 4, kTag = 8, kTagBytes = 16, kKeyBytes = 32;
}

// Freeing the context wipes the key schedule.
DataKey::Direction::~Direction() {
  EVP_CIPHER_CTX_free(context);
  OPENSSL_cleanse(nonce.data(), nonce.size());
}

bool DataKey::Direction::Init(const EVP_CIPHER* cipher, const uint8_t* material, bool encrypts) {
  std::copy_n(material + kKeyBytes, 8, nonce.begin() + 4);
  context = EVP_CIPHER_CTX_new();
  return context != nullptr && EVP_CipherInit_ex(context, cipher, nullptr, material, nullptr, encrypts) == 1;
}

// All but the tag, which the two directions handle differently.
bool DataKey::Direction::Run(const uint8_t* header, View in, uint8_t* out) {
  std::copy_n(header + kPacketId, 4, nonce.begin());
  int written;
  return EVP_CipherInit_ex(context, nullptr, nullptr, nullptr, nonce.data(), -1) == 1 &&
         EVP_CipherUpdate(context, nullptr, &written, header, kTag) == 1 &&
         EVP_CipherUpdate(context, out, &written, in.data(), static_cast<int>(in.size())) == 1;
}

std::unique_ptr<DataKey> DataKey::Make(const EVP_CIPHER* cipher, uint8_t key_id, uint32_t peer_id,
                                       std::span<const uint8_t, kMaterialBytes> material, Usage most) {
  std::unique_ptr<DataKey> key(new DataKey);
  key->first_word_ = uint32_t{kDataOpcode} << 27 | (key_id & 7u) << 24 | (peer_id & 0xff'ffff);
  key->most_ = most;
  const bool is_made = cipher != nullptr && key->sending_.Init(cipher, &material[0], true) &&
                       key->receiving_.Init(cipher, &material[kMaterialBytes / 2], false);
  return is_made ? std::move(key) : nullptr;
}

bool DataKey::Seal(View packet, uint8_t* out) {
  if (sending_.usage.Reaches(most_)) return false;
  // The id is spent before anything can fail.
  sending_.usage.Count(packet.size());
  Put32(out, first_word_);
  Put32(out + kPacketId, static_cast<uint32_t>(sending_.usage.packets));
  int written;
  return sending_.Run(out, packet, out + kDataHeaderBytes) &&
         EVP_CipherFinal_ex(sending_.context, out + kTag, &written) == 1 &&
         EVP_CIPHER_CTX_ctrl(sending_.context, EVP_CTRL_AEAD_GET_TAG, kTagBytes, out + kTag) == 1;
}

DataKey::Verdict DataKey::Open(Bytes datagram) {
  if (datagram.size() <= kDataHeaderBytes) return Verdict::kMalformed;
  const uint32_t id = Get32(&datagram[kPacketId]);
  if (!window_.Admits(id)) return Verdict::kReplayed;
  const Bytes payload = datagram.subspan(kDataHeaderBytes);
  int written;
  const bool is_authentic = receiving_.Run(datagram.data(), payload, payload.data()) &&
                            EVP_CIPHER_CTX_ctrl(receiving_.context, EVP_CTRL_AEAD_SET_TAG, kTagBytes, &datagram[kTag]) == 1 &&
                            EVP_CipherFinal_ex(receiving_.context, &datagram[kTag], &written) == 1;
  if (!is_authentic) return Verdict::kUnauthentic;
  const Verdict verdict = window_.IsNewest(id) ? Verdict::kNewest : Verdict::kLate;
  window_.Record(id);
  receiving_.usage.Count(payload.size());
  return verdict;
}

bool DataKey::IsWorn() const {
  const Usage half = {most_.packets / 2, most_.blocks / 2};
  return sending_.usage.Reaches(half) || receiving_.usage.Reaches(half);
}
