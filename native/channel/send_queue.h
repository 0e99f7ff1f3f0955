#pragma once

#include "send_buffer.h"
#include "udp_socket.h"

// Collects datagrams for the peer, and sends them in one system call. Consecutive datagrams of the same size form a GSO
// batch, which passes the kernel's network stack as one packet.
class SendQueue {
 public:
  // The largest UDP payload over IPv4.
  static constexpr size_t kMaxDatagramBytes = 65'507;

  // `peer` is read at each Flush, so it may change.
  SendQueue(const UdpSocket& socket, const Endpoints& peer)
      : socket_(socket), peer_(peer), writable_bytes_(socket.ResizeSendBuffer(sizer_.bytes())) {}

  // Limits the size of a GSO batch. A qdisc sends or drops a batch whole, and other traffic waits behind it, so a slow
  // link needs small batches. Until this is called, nothing is batched.
  void SetMaxGsoBytes(size_t bytes) {
    max_gso_bytes_ = std::min(bytes, kMaxDatagramBytes);
    sizer_.SetBurstBytes(bytes);
  }

  // The most that one batch will hold.
  size_t batch_bytes() const { return std::min(max_gso_bytes_, writable_bytes_ / 2); }

  // Whether the socket's buffer can take another datagram. After false, wait until the socket is writable.
  bool HasRoom() {
    if (charged_bytes_ < writable_bytes_) return true;
    if (is_full_) return false;
    Flush();
    is_full_ = !socket_.IsWritable();
    if (!is_full_) charged_bytes_ = 0;
    return !is_full_;
  }

  // A full socket has room for a little more, as its charge is reckoned high. That is kept for the fast lane's copies.
  bool HasReserve() const { return charged_bytes_ < writable_bytes_ * 3 / 2; }
  bool is_full() const { return is_full_; }

  void OnWritable() {
    is_full_ = false;
    charged_bytes_ = 0;
  }

  // Returns where to write the next datagram, of at most kMaxDatagramBytes. May flush to make room.
  uint8_t* Reserve(size_t bytes) {
    const bool is_full = batch_count_ == batches_.size() || used_bytes_ >= kFlushBytes;
    if (is_full && !FitsLastBatch(bytes)) Flush();
    return &buffer_[used_bytes_];
  }

  // Queues the datagram that was written after Reserve(bytes). Without this call, it is discarded.
  void Commit(size_t bytes) {
    if (!FitsLastBatch(bytes)) {
      batches_[batch_count_] = {{&buffer_[used_bytes_], 0}, bytes};
      batch_count_++;
      charged_bytes_ += kBatchOverheadBytes;
    }
    // The kernel may round a buffer up to a power of two.
    charged_bytes_ += 2 * bytes;
    View& batch = batches_[batch_count_ - 1].bytes;
    batch = {batch.data(), batch.size() + bytes};
    used_bytes_ += bytes;
  }

  void Flush() {
    if (batch_count_ == 0) return;
    socket_.Send(std::span(batches_).first(batch_count_), peer_);
    if (sizer_.Count(used_bytes_, Clock::now())) writable_bytes_ = socket_.ResizeSendBuffer(sizer_.bytes());
    batch_count_ = 0;
    used_bytes_ = 0;
  }

 private:
  static constexpr size_t kFlushBytes = kMaxDatagramBytes / 2, kBatchOverheadBytes = 1024;

  // GSO needs segments of one size. Only the last may be shorter.
  bool FitsLastBatch(size_t bytes) const {
    if (batch_count_ == 0 || !socket_.has_gso()) return false;
    const auto& [batch, segment_bytes] = batches_[batch_count_ - 1];
    const size_t segments = batch.size() / segment_bytes;
    const bool has_short_segment = batch.size() % segment_bytes != 0;
    // A single large packet may be an MTU probe. If it is dropped, the small packet after it must not be lost with it.
    const bool has_right_size = bytes == segment_bytes || (bytes < segment_bytes && segments > 1);
    return has_right_size && !has_short_segment && segments < UdpSocket::kMaxGsoSegments &&
           batch.size() + bytes <= max_gso_bytes_;
  }

  const UdpSocket& socket_;
  const Endpoints& peer_;
  SendBufferSizer sizer_;
  // What the socket takes each time that it is writable, and the most that it has been charged since it last was.
  size_t writable_bytes_, charged_bytes_ = 0;
  bool is_full_ = false;
  size_t max_gso_bytes_ = 0, batch_count_ = 0, used_bytes_ = 0;
  std::array<UdpSocket::GsoBatch, UdpSocket::kMaxSendBatches> batches_;
  // A new batch starts below kFlushBytes, and grows to kMaxDatagramBytes at most.
  std::array<uint8_t, kFlushBytes + kMaxDatagramBytes> buffer_;
};
