// libFuzzer's way into all of the data channel that reads packets. The first byte chooses the part.
#include <fuzzer/FuzzedDataProvider.h>

#include <cassert>
#include <vector>

#include "../../../native/channel/coalesce.h"
#include "../../../native/channel/inbound.h"
#include "../../../native/channel/segment.h"

namespace {

using Packet = std::vector<uint8_t>;
constexpr Sources kAnywhere = {0, 0, 0};

// With the same key for both directions, it opens what it has sealed.
struct Receiver {
  explicit Receiver(uint8_t choice) {
    const EVP_CIPHER* const ciphers[] = {EVP_aes_256_gcm(), EVP_aes_128_gcm(), EVP_chacha20_poly1305()};
    const EVP_MD* const digests[] = {EVP_sha1(), EVP_sha256(), EVP_sha512()};
    keys[1] = DataKey::Make(ciphers[choice % 3], 1, 7, std::array<uint8_t, DataKey::kMaterialBytes>{});
    gate.SetKey(digests[choice % 3], Packet(static_cast<size_t>(EVP_MD_size(digests[choice % 3])), 1));
    if (choice & 0x80) gate.SetCryptKeys(Packet(2 * ControlGate::kCryptKeyBytes, 2));
  }
  Arrival Take(Packet& datagram) { return Judge(datagram, gate, keys, kAnywhere); }

  KeySlots keys;
  ControlGate gate;
};

// A stranger has no key. OpenSSL is not instrumented, so the fuzzer cannot read a tag off its comparisons.
void Stranger(FuzzedDataProvider& input) {
  Receiver receiver(input.ConsumeIntegral<uint8_t>());
  Packet datagram = input.ConsumeRemainingBytes<uint8_t>();
  const Arrival arrival = receiver.Take(datagram);
  assert(static_cast<size_t>(arrival.fate) < kRefusals && arrival.packet.empty() && !arrival.is_newest);
}

void Peer(FuzzedDataProvider& input) {
  Receiver receiver(input.ConsumeIntegral<uint8_t>());
  const auto flipped = input.ConsumeIntegral<uint16_t>();
  const Packet packet = input.ConsumeRemainingBytes<uint8_t>();
  if (packet.empty()) return;
  Packet sealed(kDataHeaderBytes + packet.size());
  assert(receiver.keys[1]->Seal(packet, sealed.data()));
  Packet altered = sealed, replayed = sealed;
  altered[flipped / 8u % altered.size()] ^= static_cast<uint8_t>(1 << flipped % 8);
  assert(receiver.Take(altered).packet.empty());
  assert(std::ranges::equal(receiver.Take(sealed).packet, packet));
  assert(receiver.Take(replayed).fate == Fate::kReplayed);
}

// TCP takes a checksum of all ones for one of all zeros.
bool AreAlike(const Packet& one, const Packet& other) {
  if (one.size() != other.size()) return false;
  for (size_t at = 0; at < one.size(); at++) {
    const size_t word = at & ~size_t{1};
    if (one[at] != other[at] && (word + 1 == one.size() || Get16(&one[word]) != 0xffff || Get16(&other[word]) != 0)) return false;
  }
  return true;
}

void MendChecksums(Packet& packet) {
  const bool is_ip4 = IpVersion(packet.data()) == 4;
  const size_t start = is_ip4 ? ip4::HeaderBytes(packet.data()) : ip6::kBytes;
  if (start < ip4::kLeastBytes || packet.size() < start + udp::kBytes) return;
  const uint8_t protocol = packet[is_ip4 ? ip4::kProtocol : ip6::kNextHeader];
  const size_t place = start + (protocol == IPPROTO_UDP ? udp::kChecksum : tcp::kChecksum);
  if (place + 2 > packet.size()) return;
  if (is_ip4 || IpVersion(packet.data()) == 6) SetIpLength(packet.data(), packet.size());
  const View addresses = is_ip4 ? View(packet).subspan(ip4::kSource, 8) : View(packet).subspan(ip6::kSource, 32);
  Put16(&packet[place], 0);
  Put16(&packet[place], Checksum(Sum(addresses) + protocol + packet.size() - start + Sum(View(packet).subspan(start))));
}

// Segments any packet, spoils some of the segments, and expects of coalescing only what segmenting undoes.
void Offloads(FuzzedDataProvider& input) {
  VirtioHeader header;
  input.ConsumeData(&header, sizeof header);
  const auto spoilings = input.ConsumeIntegralInRange<size_t>(0, 4);
  Packet whole = input.ConsumeBytes<uint8_t>(input.remaining_bytes() - std::min(input.remaining_bytes(), 4 * spoilings));
  std::vector<Packet> sent, rebuilt;
  if (!Segment(header, whole, [&](View packet) { sent.emplace_back(packet.begin(), packet.end()); })) return;
  for (Packet& packet : sent) MendChecksums(packet);
  for (size_t count = 0; count < spoilings; count++) {
    Packet& packet = sent[input.ConsumeIntegral<uint8_t>() % sent.size()];
    packet[input.ConsumeIntegral<uint8_t>() % packet.size()] ^= input.ConsumeIntegral<uint8_t>();
    if (input.ConsumeBool()) MendChecksums(packet);
  }

  Coalescer coalescer({true, true}, [&](std::span<const iovec> pieces) {
    Packet joined;
    for (const iovec& piece : pieces.subspan(1))
      joined.insert(joined.end(), static_cast<uint8_t*>(piece.iov_base), static_cast<uint8_t*>(piece.iov_base) + piece.iov_len);
    const auto keep = [&](View packet) { rebuilt.emplace_back(packet.begin(), packet.end()); };
    assert(Segment(*static_cast<VirtioHeader*>(pieces[0].iov_base), joined, keep));
  });
  std::vector<Packet> given = sent;
  for (Packet& packet : given) coalescer.Add(packet);
  coalescer.Flush();
  assert(std::ranges::equal(sent, rebuilt, AreAlike));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  FuzzedDataProvider input(data + 1, size - 1);
  (data[0] == 0 ? Stranger : data[0] == 1 ? Peer : Offloads)(input);
  return 0;
}
