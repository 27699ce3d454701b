// Remembers the latest accesses to a memory during one launch, to find races.
//
// The shadow is made page by page as the memory is touched, with cells as wide as the narrowest
// access to the page so far. An output written 16 bytes at a time costs half its own size.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "runtime/sim/races/ordering.h"

namespace cinn_like::sim {

// The earlier access of a race; empty if there is no race.
struct Conflict {
  Stamp stamp;
  bool is_write = false;
};

class RaceShadow {
 private:
  // Any number of threads may have read a cell. A write that barriers alone fail to order after all
  // of them races with the latest read, or with the one farthest from it.
  struct Readers {
    Stamp latest;
    Stamp farthest;
  };

  static constexpr uint64_t kPageBytes = 4096;

  struct Page {
    std::atomic_flag locked;
    // A cell has 1 << shift bytes.
    int shift = std::countr_zero(kPageBytes);
    // Either may be empty.
    std::vector<Stamp> writes;
    std::vector<Readers> reads;
  };

 public:
  explicit RaceShadow(int64_t bytes) : pages_((bytes + kPageBytes - 1) / kPageBytes) {}

  // Forgets every access.
  void Reset();

  // The last writes to the cells of an aligned access, some perhaps empty. It takes no lock, so it
  // is for shared memory.
  absl::Span<const Stamp> Writes(uint64_t offset, int bytes) const {
    const Page& page = pages_[offset / kPageBytes];
    if (page.writes.empty()) return {};
    return {&page.writes[offset % kPageBytes >> page.shift],
            ((bytes - size_t{1}) >> page.shift) + 1};
  }

  // Records one request, whose accesses are aligned and of one size. The page of the latest access
  // stays locked against other host threads, and the lock also covers that page's own bytes.
  class Cursor {
   public:
    // A null shadow records nothing.
    Cursor(RaceShadow* shadow, const Ordering& ordering, int bytes)
        : shadow_(shadow),
          ordering_(ordering),
          shift_(std::countr_zero(static_cast<unsigned>(bytes))) {}
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;
    ~Cursor() { Unlock(); }

    Conflict Read(uint64_t offset, Stamp now) {
      if (shadow_ == nullptr) return {};
      const auto [first, end] = Seek(offset, /*writing=*/false);
      for (uint64_t cell = first; cell < end; ++cell) {
        const Stamp write = page_->writes.empty() ? Stamp() : page_->writes[cell];
        if (now.non_coherent() ? !write.empty() : ordering_.Races(write, now)) return {write, true};
        Remember(page_->reads[cell], now);
      }
      return {};
    }

    // A conflict with a read is reported ahead of one with a write.
    Conflict Write(uint64_t offset, Stamp now) { return Write(offset, now, now); }
    // Checks a write that an AsyncShadow will remember instead.
    Conflict HandOver(uint64_t offset, Stamp now) { return Write(offset, now, Stamp()); }

   private:
    Conflict Write(uint64_t offset, Stamp now, Stamp remembered) {
      if (shadow_ == nullptr) return {};
      const auto [first, end] = Seek(offset, /*writing=*/true);
      Conflict conflict;
      for (uint64_t cell = first; cell < end; ++cell) {
        if (!page_->reads.empty()) {
          Readers& readers = page_->reads[cell];
          if (readers.latest.non_coherent() || ordering_.Races(readers.latest, now))
            return {readers.latest};
          if (ordering_.Races(readers.farthest, now)) return {readers.farthest};
          // Whatever follows a plain write follows those reads too.
          if (now.reach() == Reach::kNone) readers = {};
        }
        if (ordering_.Races(page_->writes[cell], now)) conflict = {page_->writes[cell], true};
        page_->writes[cell] = remembered;
      }
      return conflict;
    }

    struct Cells {
      uint64_t first;
      uint64_t end;
    };

    Cells Seek(uint64_t offset, bool writing) {
      if (offset / kPageBytes != page_index_) Open(offset / kPageBytes, writing);
      const uint64_t first = offset % kPageBytes >> page_->shift;
      return {first, first + (uint64_t{1} << (shift_ - page_->shift))};
    }

    void Remember(Readers& readers, Stamp now) const {
      const Stamp previous = readers.latest;
      readers.latest = now.NonCoherentIf(previous);
      if (previous.empty() || ordering_.BeforeLastBarrier(previous)) return;
      if (readers.farthest.empty() || ordering_.BeforeLastBarrier(readers.farthest) ||
          Distance(previous, now) >= Distance(readers.farthest, now)) {
        readers.farthest = previous;
      }
    }

    void Open(uint64_t page_index, bool writing);
    void Unlock() {
      if (page_ != nullptr) page_->locked.clear(std::memory_order_release);
    }

    RaceShadow* shadow_;
    const Ordering& ordering_;
    int shift_;
    Page* page_ = nullptr;
    uint64_t page_index_ = ~uint64_t{0};
  };

 private:
  std::vector<Page> pages_;
};

}  // namespace cinn_like::sim
