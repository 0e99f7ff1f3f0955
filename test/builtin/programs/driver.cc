// Runs the data channel's pure parts for packets.test.ts. Each line of input gives one line of output. Packets are in hex.
//   segment PACKET               takes a packet with its virtio header, and prints its segments
//   coalesce PACKET...           prints the merged packets, with their virtio headers
//   window ID...                 prints 1 for each packet id that the replay window accepts, and 0 for the others
//   limit PACKETS BLOCKS BYTES   encrypts packets of BYTES with a key of those limits, and prints their packet ids,
//                                each with an "r" if the key needs replacing by then
//   number PACKET NUMBER NEAR    prints the numbered packet, and then the number and the packet that it is read as
//   multipath ..., queue ...     see simulations.h
#include <iostream>
#include <sstream>
#include <vector>

#include "../../../native/channel/coalesce.h"
#include "../../../native/channel/data_key.h"
#include "../../../native/channel/segment.h"
#include "simulations.h"

namespace {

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
  Segment(header, Bytes(bytes).subspan(sizeof header), [](View packet) {
    Print(packet);
    std::cout << ' ';
  });
}

void RunCoalesce(std::istream& words) {
  std::vector<Packet> packets;
  for (std::string word; words >> word;) packets.push_back(FromHex(word));
  Coalescer coalescer({true, true}, [](std::span<const iovec> iovecs) {
    for (const iovec& part : iovecs) Print({static_cast<uint8_t*>(part.iov_base), part.iov_len});
    std::cout << ' ';
  });
  for (Packet& packet : packets) coalescer.Add(packet);
  coalescer.Flush();
}

void RunWindow(std::istream& words) {
  ReplayWindow window;
  for (uint32_t id; words >> id;) {
    std::cout << window.IsFresh(id) << ' ';
    if (window.IsFresh(id)) window.Record(id);
  }
}

void RunLimit(std::istream& words) {
  KeyUsage limit;
  size_t bytes;
  words >> limit.packets >> limit.blocks >> bytes;
  const auto key = DataKey::Create(EVP_aes_256_gcm(), 0, 0, std::array<uint8_t, DataKey::kMaterialBytes>{}, limit);
  Packet packet(bytes), sealed(kDataHeaderBytes + bytes);
  for (int tries = 0; tries < 100; tries++)
    if (key->Seal(packet, sealed.data())) std::cout << Get32(&sealed[4]) << (key->NeedsRekey() ? "r " : " ");
}

void RunNumber(std::istream& words) {
  std::string word;
  Number number, near;
  words >> word >> number >> near;
  Packet packet = FromHex(word);
  NumberPacket(packet, number, {Mode::kDuplicate});
  Print(packet);
  std::cout << ' ' << DecodeNumbered(packet, near).value().number << ' ';
  Print(packet);
  std::cout << ' ';
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line, verb; std::getline(std::cin, line); std::cout << '\n') {
    std::istringstream words(line);
    words >> verb;
    if (verb == "segment") RunSegment(words);
    else if (verb == "coalesce") RunCoalesce(words);
    else if (verb == "window") RunWindow(words);
    else if (verb == "limit") RunLimit(words);
    else if (verb == "number") RunNumber(words);
    else if (verb == "multipath") SimulateMultipath(words);
    else if (verb == "queue") SimulateQueue(words);
    else return 2;
  }
}
