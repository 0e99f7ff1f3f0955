// The libFuzzer target for all code of the data channel that parses packets. The input's first byte chooses the test.
#include <fuzzer/FuzzedDataProvider.h>

#include <bit>
#include <cassert>
#include <vector>

#include "../../../native/channel/coalesce.h"
#include "../../../native/channel/control_filter.h"
#include "../../../native/channel/inbound.h"
#include "../../../native/channel/segment.h"
#include "fuzz_multipath.h"

namespace {

const AllowedSources kAnySource = {{{0, 0}}};
const Packet kCryptCipherKey(ControlAuth::kCryptKeyBytes, 2), kCryptHmacKey(ControlAuth::kCryptKeyBytes, 3);

Packet Concat(std::initializer_list<View> parts) {
  Packet whole;
  for (const View part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

Packet WithBitFlipped(Packet packet, size_t bit) {
  packet[bit / 8 % packet.size()] ^= static_cast<uint8_t>(1 << bit % 8);
  return packet;
}

// A receiver with fixed keys. `choice` picks the cipher and the digest, and its top bit turns on tls-crypt.
// Key id 1 has the same data key for both directions, so it can decrypt what it has encrypted.
struct Receiver {
  explicit Receiver(uint8_t choice) {
    const EVP_CIPHER* const ciphers[] = {EVP_aes_256_gcm(), EVP_aes_128_gcm(), EVP_chacha20_poly1305()};
    const EVP_MD* const digests[] = {EVP_sha1(), EVP_sha256(), EVP_sha512()};
    keys[1] = DataKey::Create(ciphers[choice % 3], 1, 7, std::array<uint8_t, DataKey::kMaterialBytes>{});
    digest = digests[choice % 3];
    auth_key.assign(static_cast<size_t>(EVP_MD_size(digest)), 1);
    assert(control_auth.SetTlsAuthKey(digest, auth_key));
    has_tls_crypt = choice & 0x80;
    if (has_tls_crypt) assert(control_auth.SetTlsCryptKeys(Concat({kCryptCipherKey, kCryptHmacKey})));
  }
  Inbound Receive(Packet& datagram) { return AuthenticateDatagram(datagram, control_auth, keys, kAnySource); }

  KeySlots keys;
  ControlAuth control_auth;
  const EVP_MD* digest;
  Packet auth_key;
  bool has_tls_crypt;
};

// A sender with no key: every datagram must be dropped. OpenSSL is not instrumented, so the fuzzer cannot learn a valid
// tag from its comparisons.
void FuzzUnauthenticated(FuzzedDataProvider& input) {
  Receiver receiver(input.ConsumeIntegral<uint8_t>());
  Packet datagram = input.ConsumeRemainingBytes<uint8_t>();
  const Inbound inbound = receiver.Receive(datagram);
  assert(IsDrop(inbound.kind) && inbound.payload.empty() && !inbound.is_newest);
}

// Any payload from the peer: it must be refused with one bit flipped, accepted unchanged, and refused when replayed.
void FuzzDataPacket(FuzzedDataProvider& input) {
  Receiver receiver(input.ConsumeIntegral<uint8_t>());
  const auto flipped = input.ConsumeIntegral<uint16_t>();
  const Packet packet = input.ConsumeRemainingBytes<uint8_t>();
  if (packet.empty()) return;
  Packet sealed(kDataHeaderBytes + packet.size());
  assert(receiver.keys[1]->Seal(packet, sealed.data()));
  Packet altered = WithBitFlipped(sealed, flipped), replayed = sealed;
  assert(receiver.Receive(altered).payload.empty());
  assert(std::ranges::equal(receiver.Receive(sealed).payload, packet));
  assert(receiver.Receive(replayed).kind == InboundKind::kReplayed);
}

Packet Hmac(const EVP_MD* digest, const Packet& key, const Packet& text) {
  Packet mac(static_cast<size_t>(EVP_MD_size(digest)));
  assert(HMAC(digest, key.data(), static_cast<int>(key.size()), text.data(), text.size(), mac.data(), nullptr));
  return mac;
}

Packet WrapTlsAuth(const Receiver& receiver, View header, View replay_id, View body) {
  return Concat({header, Hmac(receiver.digest, receiver.auth_key, Concat({replay_id, header, body})), replay_id, body});
}

Packet WrapTlsCrypt(View header, View replay_id, View body) {
  const Packet tag = Hmac(EVP_sha256(), kCryptHmacKey, Concat({header, replay_id, body}));
  Packet encrypted(body.size());
  EVP_CIPHER_CTX* const context = EVP_CIPHER_CTX_new();
  int written;
  assert(EVP_EncryptInit_ex(context, EVP_aes_256_ctr(), nullptr, kCryptCipherKey.data(), tag.data()) == 1);
  assert(EVP_EncryptUpdate(context, encrypted.data(), &written, body.data(), static_cast<int>(body.size())) == 1);
  EVP_CIPHER_CTX_free(context);
  return Concat({header, replay_id, tag, encrypted});
}

// Any control packet from the peer, under both tls-auth and tls-crypt. Only the wrapping that its key id calls for may
// pass, only within the size limits, and only unchanged. Its fields must be read as they were written.
void FuzzControlPacket(FuzzedDataProvider& input) {
  Receiver receiver(input.ConsumeIntegral<uint8_t>());
  const auto flipped = input.ConsumeIntegral<uint16_t>();
  // The length is a number of its own, so that short inputs reach the size limit too.
  const auto body_bytes = input.ConsumeIntegralInRange<size_t>(0, ControlAuth::kMaxControlBytes + 100);
  const uint8_t opcode = input.PickValueInArray<uint8_t>({3, 4, 5, 7, 8});
  const auto key_id = input.ConsumeIntegralInRange<uint8_t>(0, 7);
  Packet clear = input.ConsumeRemainingBytes<uint8_t>();
  clear.resize(9 + 8 + body_bytes);
  clear[0] = static_cast<uint8_t>(opcode << 3 | key_id);
  const View header = View(clear).first(9), replay_id = View(clear).subspan(9, 8), body = View(clear).subspan(9 + 8);

  Packet right = WrapTlsAuth(receiver, header, replay_id, body), wrong = WrapTlsCrypt(header, replay_id, body);
  if (receiver.has_tls_crypt && key_id != 0) std::swap(right, wrong);
  Packet altered = WithBitFlipped(right, flipped);
  assert(receiver.Receive(wrong).kind == InboundKind::kBadTlsAuth);
  assert(IsDrop(receiver.Receive(altered).kind));
  const bool has_valid_size = !body.empty() && right.size() <= ControlAuth::kMaxControlBytes;
  assert(receiver.Receive(right).kind == (has_valid_size ? InboundKind::kControl : InboundKind::kBadTlsAuth));
  if (!has_valid_size) return;
  const ControlFields fields = receiver.control_auth.FieldsOf(right);
  assert(fields.opcode == opcode && fields.key_id == key_id && fields.sender_id == Get64(&header[1]));
  assert(std::rotl(fields.replay_id, 32) == Get64(replay_id.data()));
}

// A server's filter over time. Clients connect and talk, while an attacker floods it with what they have sent, from any
// address. No replay may reach the daemon, and no packet of a client may be dropped.
void FuzzControlFilter(FuzzedDataProvider& input) {
  using Verdict = ControlFilter::Verdict;
  struct Client {
    SessionId id, cookie;
    Endpoints address;
    uint64_t last_replay_ids[2];
  };
  const auto any_address = [&] { return Endpoints{input.ConsumeIntegralInRange<in_addr_t>(1, 2), 0, input.ConsumeBool()}; };
  std::optional<ControlFilter> filter;
  std::optional<Client> client;
  std::vector<ControlFields> recorded;
  Time now(std::chrono::hours(1));
  uint8_t restarts = 0;
  SessionId last_id = 0;

  const auto restart = [&] {
    filter.emplace().Listen(std::array<uint8_t, ControlFilter::kSecretBytes>{++restarts});
    client.reset();
  };
  const auto send = [&](uint8_t opcode, bool is_encrypted, Verdict expected) {
    const ControlFields packet = {opcode, is_encrypted, client->id, ++client->last_replay_ids[is_encrypted], is_encrypted,
                                  opcode == kClientResetOpcode || is_encrypted ? std::nullopt : std::optional(client->cookie)};
    // Copies from other addresses may overtake it.
    for (in_port_t copies = input.ConsumeIntegralInRange<in_port_t>(0, 3); copies > 0; copies--) {
      const Verdict verdict = filter->Judge(packet, {3, 0, copies}, now);
      assert(verdict == Verdict::kDrop || verdict == Verdict::kAnswer);
    }
    assert(filter->Judge(packet, client->address, now) == expected);
    recorded.push_back(packet);
  };

  restart();
  for (int steps = 0; steps < 100 && input.remaining_bytes() > 0; steps++) {
    const auto step = input.ConsumeIntegralInRange(0, 5);
    if (step == 0) {
      // Its clock may show any time.
      const uint64_t timestamp = uint64_t{input.ConsumeIntegral<uint32_t>()} << 32;
      client = {++last_id, 0, any_address(), {timestamp, timestamp}};
      send(kClientResetOpcode, false, Verdict::kAnswer);
      client->cookie = filter->CookieFor(client->id, client->address, now);
      now += std::chrono::seconds(input.ConsumeIntegralInRange(0, 30));
      send(4, false, Verdict::kNewSession);
      filter->SetActive(client->cookie);
    } else if (step == 1 && client) {
      send(4, input.ConsumeBool(), Verdict::kForward);
    } else if (step == 2 && client) {
      client->address = any_address();
      filter->MoveActive(client->address);
    } else if (step == 3 && !recorded.empty()) {
      const ControlFields packet = recorded[input.ConsumeIntegralInRange<size_t>(0, recorded.size() - 1)];
      const Endpoints from = any_address();
      const Verdict first = filter->Judge(packet, from, now);
      assert(first == Verdict::kDrop || (first == Verdict::kAnswer && packet.opcode == kClientResetOpcode));
      // Now and then, more than the rate limit.
      const int copies = input.ConsumeIntegral<uint8_t>() == 1 ? 600 : 1;
      for (int count = 0; count < copies; count++) assert(filter->Judge(packet, from, now) == Verdict::kDrop);
    } else if (step == 4) {
      now += std::chrono::seconds(input.ConsumeIntegralInRange(0, 70));
    } else if (step == 5) {
      restart();
    }
  }
}

// Equal, except that a checksum of 0xffff may have become 0. In one's complement, both are zero.
bool AreEquivalent(const Packet& one, const Packet& other) {
  if (one.size() != other.size()) return false;
  for (size_t at = 0; at < one.size(); at++) {
    const size_t word = at & ~size_t{1};
    if (one[at] == other[at]) continue;
    if (word + 1 == one.size() || Get16(&one[word]) != 0xffff || Get16(&other[word]) != 0) return false;
  }
  return true;
}

void RecomputeChecksums(Packet& packet) {
  const bool is_ip4 = IpVersion(packet.data()) == 4;
  const size_t start = is_ip4 ? ip4::HeaderBytes(packet.data()) : ip6::kBytes;
  if (start < ip4::kMinBytes || packet.size() < start + udp::kBytes) return;
  const uint8_t protocol = packet[is_ip4 ? ip4::kProtocol : ip6::kNextHeader];
  const size_t checksum_at = start + (protocol == IPPROTO_UDP ? udp::kChecksum : tcp::kChecksum);
  if (checksum_at + 2 > packet.size()) return;
  if (is_ip4 || IpVersion(packet.data()) == 6) SetIpLength(packet.data(), packet.size());
  const View addresses = is_ip4 ? View(packet).subspan(ip4::kSource, 8) : View(packet).subspan(ip6::kSource, 32);
  Put16(&packet[checksum_at], 0);
  const uint64_t pseudo_header_sum = OnesComplementSum(addresses) + protocol + packet.size() - start;
  Put16(&packet[checksum_at], Checksum(pseudo_header_sum + OnesComplementSum(View(packet).subspan(start))));
}

// Segments any packet, corrupts some of the segments, and coalesces them. Segmenting the result must give them back.
void FuzzOffloads(FuzzedDataProvider& input) {
  VirtioHeader header;
  input.ConsumeData(&header, sizeof header);
  const auto corruptions = input.ConsumeIntegralInRange<size_t>(0, 4);
  Packet whole = input.ConsumeBytes<uint8_t>(input.remaining_bytes() - std::min(input.remaining_bytes(), 4 * corruptions));
  std::vector<Packet> sent, rebuilt;
  if (!Segment(header, whole, [&](View packet) { sent.emplace_back(packet.begin(), packet.end()); })) return;
  for (Packet& packet : sent) RecomputeChecksums(packet);
  for (size_t count = 0; count < corruptions; count++) {
    Packet& packet = sent[input.ConsumeIntegral<uint8_t>() % sent.size()];
    packet[input.ConsumeIntegral<uint8_t>() % packet.size()] ^= input.ConsumeIntegral<uint8_t>();
    if (input.ConsumeBool()) RecomputeChecksums(packet);
  }

  Coalescer coalescer({true, true}, [&](std::span<const iovec> iovecs) {
    Packet joined;
    for (const iovec& part : iovecs.subspan(1))
      joined.insert(joined.end(), static_cast<uint8_t*>(part.iov_base), static_cast<uint8_t*>(part.iov_base) + part.iov_len);
    const auto keep = [&](View packet) { rebuilt.emplace_back(packet.begin(), packet.end()); };
    assert(Segment(*static_cast<VirtioHeader*>(iovecs[0].iov_base), joined, keep));
  });
  std::vector<Packet> given = sent;
  for (Packet& packet : given) coalescer.Add(packet);
  coalescer.Flush();
  assert(std::ranges::equal(sent, rebuilt, AreEquivalent));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  FuzzedDataProvider input(data + 1, size - 1);
  switch (data[0] % 8) {
    case 0:
      FuzzUnauthenticated(input);
      break;
    case 1:
      FuzzDataPacket(input);
      break;
    case 2:
      FuzzOffloads(input);
      break;
    case 3:
      FuzzControlFilter(input);
      break;
    case 4:
      FuzzFrames(input);
      break;
    case 5:
      FuzzMultipath(input);
      break;
    case 6:
      FuzzQueue(input);
      break;
    default:
      FuzzControlPacket(input);
  }
  return 0;
}
