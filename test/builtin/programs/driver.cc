// Puts the data channel's parts behind lines of hex, for the property tests. Each line of input gives one of output.
//   segment PACKET     a virtio header and a packet, to packets
//   coalesce PACKET... to packets with virtio headers
//   window ID...       to 1 or 0 for each
//   wear PACKETS BLOCKS BYTES   to the packet ids that a key with those limits seals, each with a w once it is worn
#include <iostream>
#include <sstream>
#include <vector>

#include "../../../native/channel/coalesce.h"
#include "../../../native/channel/data_key.h"
#include "../../../native/channel/segment.h"

namespace {

using Packet = std::vector<uint8_t>;

Packet FromHex(const std::string& text) {
  const auto digit = [&](size_t at) { return text[at] <= '9' ? text[at] - '0' : text[at] - 'a' + 10; };
  Packet bytes(text.size() / 2);
  for (size_t at = 0; at < bytes.size(); at++) bytes[at] = static_cast<uint8_t>(digit(2 * at) << 4 | digit(2 * at + 1));
  return bytes;
}

void Print(View bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  std::cout << text;
}

void RunSegment(std::istream& words) {
  std::string word;
  words >> word;
  Packet bytes = FromHex(word);
  VirtioHeader header;
  std::memcpy(&header, bytes.data(), sizeof header);
  Segment(header, Bytes(bytes).subspan(sizeof header), [](View packet) { Print(packet), std::cout << ' '; });
}

void RunCoalesce(std::istream& words) {
  std::vector<Packet> packets;
  for (std::string word; words >> word;) packets.push_back(FromHex(word));
  Coalescer coalescer({true, true}, [](std::span<const iovec> pieces) {
    for (const iovec& piece : pieces) Print({static_cast<uint8_t*>(piece.iov_base), piece.iov_len});
    std::cout << ' ';
  });
  for (Packet& packet : packets) coalescer.Add(packet);
  coalescer.Flush();
}

void RunWindow(std::istream& words) {
  ReplayWindow window;
  for (uint32_t id; words >> id;) {
    std::cout << window.Admits(id) << ' ';
    if (window.Admits(id)) window.Record(id);
  }
}

void RunWear(std::istream& words) {
  Usage most;
  size_t bytes;
  words >> most.packets >> most.blocks >> bytes;
  const auto key = DataKey::Make(EVP_aes_256_gcm(), 0, 0, std::array<uint8_t, DataKey::kMaterialBytes>{}, most);
  Packet packet(bytes), sealed(kDataHeaderBytes + bytes);
  for (int tries = 0; tries < 100; tries++)
    if (key->Seal(packet, sealed.data())) std::cout << Get32(&sealed[4]) << (key->IsWorn() ? "w " : " ");
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line, verb; std::getline(std::cin, line); std::cout << '\n') {
    std::istringstream words(line);
    words >> verb;
    (verb == "segment" ? RunSegment : verb == "coalesce" ? RunCoalesce : verb == "window" ? RunWindow : RunWear)(words);
  }
}
