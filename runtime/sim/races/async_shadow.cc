#include "runtime/sim/races/async_shadow.h"

#include "absl/strings/str_cat.h"

namespace cinn_like::sim {

std::string AsyncAccess::Complaint() const {
  if (kind == kMbarrier) return absl::StrCat(" overlaps the mbarrier made on PTX line ", line);
  static constexpr std::array kNames = {"cp.async", "tensor copy", "wgmma"};
  return absl::StrCat(" is not ordered after a wait for the ", kNames[kind], " on PTX line ", line);
}

void AsyncShadow::Reset() {
  accesses_.clear();
  writes_.clear();
  reads_.clear();
}

AsyncShadow::Id AsyncShadow::Add(const AsyncAccess& access) {
  if (!in_use()) {
    accesses_.resize(kLanded + 1);
    writes_.resize(Chunks() * kChunkBytes / 4);
  }
  accesses_.push_back(access);
  return accesses_.size() - 1;
}

bool AsyncShadow::LookUp(const Viewer& viewer, AsyncAccess& access) {
  const int warp = viewer.thread / kLanes;
  if (viewer.in_block && viewer.ordering.WarpFollows(warp, access.completion)) {
    access.following_warps |= 1U << warp;
    return true;
  }
  if (!viewer.ordering.ThreadFollows(viewer.thread, access.completion)) return false;
  if (viewer.in_block) access.following_thread = viewer.thread;
  return true;
}

const AsyncAccess* AsyncShadow::UnfinishedAccess(uint64_t offset, int bytes, const Viewer& viewer) {
  for (const std::vector<Id>& reads : reads_) {
    for (uint64_t chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + bytes; ++chunk) {
      if (!Follows(viewer, reads[chunk])) return &accesses_[reads[chunk]];
    }
  }
  return UnfinishedWrite(offset, bytes, viewer);
}

void AsyncShadow::MarkWritten(uint64_t offset, int bytes, Id id) {
  for (uint64_t word = offset / 4; word * 4 < offset + bytes; ++word) writes_[word] = id;
  // Until a chunk's last word is written, the reads must still hold back writes to the others.
  if ((offset + bytes) % kChunkBytes != 0) return;
  for (std::vector<Id>& reads : reads_) reads[offset / kChunkBytes] = kNone;
}

void AsyncShadow::MarkStored(uint64_t offset, int bytes) {
  for (uint64_t word = offset / 4; word * 4 < offset + bytes; ++word) {
    if (writes_[word] == kLanded) writes_[word] = kNone;
  }
}

}  // namespace cinn_like::sim
