// Compiled kernels on disk, shared by all of one user's processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "runtime/jit/nvrtc.h"

namespace cinn_like {

// No failure is reported: whatever goes wrong, the kernel is just compiled again. Entries are
// checksummed and appear by rename, so threads and processes need no lock. They hold code, so a
// folder that another user could write is not used.
class KernelCache {
 public:
  static constexpr int64_t kDefaultByteLimit = int64_t{256} << 20;

  // Keeps nothing if `folder` is empty. Past the limit, the entries unused for longest go.
  explicit KernelCache(const std::string& folder, int64_t byte_limit = kDefaultByteLimit);
  KernelCache(const KernelCache&) = delete;
  KernelCache& operator=(const KernelCache&) = delete;
  ~KernelCache();

  // `key` is any text that determines the kernel.
  std::optional<CompiledKernel> Find(absl::string_view key) const;
  void Store(absl::string_view key, const CompiledKernel& kernel) const;

  // The same for any other bytes, such as what tuning found.
  std::optional<std::string> FindBytes(absl::string_view key) const;
  void StoreBytes(absl::string_view key, absl::string_view bytes) const;

 private:
  std::filesystem::path PathOf(absl::string_view key) const;

  // The folder that was found to be private, held open, since whoever may write the one above it
  // could put another in its place. -1 if there is no usable cache.
  int root_ = -1;
  int64_t byte_limit_;
};

}  // namespace cinn_like
