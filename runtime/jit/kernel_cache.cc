#include "runtime/jit/kernel_cache.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/system/files.h"
#include "runtime/system/little_endian.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;

// Entries are spread over folders by the first hex digit of their name. Each folder keeps to its
// share of the limit, so a store lists only a small part of the cache.
constexpr int kShards = 16;

// Seeded with the key, so that an entry under the wrong name fails too.
uint64_t EntryChecksum(absl::string_view key, absl::string_view body) {
  return XXH3_64bits_withSeed(body.data(), body.size(), XXH3_64bits(key.data(), key.size()));
}

// Makes it if need be. Returns -1 if that fails, or if it is not private.
int OpenPrivateFolder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), 0700);
  const int opened = open(folder.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC);
  struct stat info = {};
  if (opened < 0 || (fstat(opened, &info) == 0 && S_ISDIR(info.st_mode) &&
                     info.st_uid == geteuid() && (info.st_mode & (S_IWGRP | S_IWOTH)) == 0)) {
    return opened;
  }
  close(opened);
  LOG_FIRST_N(WARNING, 1) << "compiling without a cache: " << folder.string()
                          << " is not a folder that only this user can write";
  return -1;
}

void Trim(const fs::path& folder, int64_t byte_limit) {
  std::vector<std::tuple<int64_t, int64_t, int64_t, fs::path>> files;
  int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    struct stat info = {};
    if (lstat(file->path().c_str(), &info) != 0) continue;
    files.emplace_back(info.st_mtim.tv_sec, info.st_mtim.tv_nsec, info.st_size, file->path());
    total += info.st_size;
  }
  if (total <= byte_limit) return;
  std::ranges::sort(files);
  for (const auto& [seconds, nanoseconds, size, path] : files) {
    if (total <= byte_limit) break;
    unlink(path.c_str());
    total -= size;
  }
}

}  // namespace

KernelCache::KernelCache(const std::string& folder, int64_t byte_limit) : byte_limit_(byte_limit) {
  // The number changes with the layout of an entry.
  if (!folder.empty()) root_ = OpenPrivateFolder(fs::path(folder) / "kernels-1");
}

KernelCache::~KernelCache() {
  if (root_ >= 0) close(root_);
}

fs::path KernelCache::PathOf(absl::string_view key) const {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  const std::string name = absl::StrFormat("%016x%016x", hash.high64, hash.low64);
  return absl::StrCat("/proc/self/fd/", root_, "/", name.substr(0, 1), "/", name);
}

std::optional<std::string> KernelCache::FindBytes(absl::string_view key) const {
  if (root_ < 0) return std::nullopt;
  const fs::path path = PathOf(key);
  const absl::StatusOr<std::string> entry = ReadFile(path);
  if (!entry.ok()) return std::nullopt;
  absl::string_view rest = *entry;
  const std::optional checksum = ConsumeInteger<uint64_t>(&rest);
  if (checksum != EntryChecksum(key, rest)) return std::nullopt;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // Marks it as recently used.
  return std::string(rest);
}

void KernelCache::StoreBytes(absl::string_view key, absl::string_view bytes) const {
  // One that is too large would drive out all of its neighbours, and then go itself.
  if (root_ < 0 || std::ssize(bytes) >= byte_limit_ / kShards) return;
  std::string checksum;
  AppendInteger<uint64_t>(EntryChecksum(key, bytes), &checksum);
  const fs::path path = PathOf(key);
  mkdir(path.parent_path().c_str(), 0700);
  WritePartsAtomically(path, {checksum, bytes}, FileUse::kInternal).IgnoreError();
  Trim(path.parent_path(), byte_limit_ / kShards);
}

std::optional<CompiledKernel> KernelCache::Find(absl::string_view key) const {
  const std::string entry = FindBytes(key).value_or("");
  absl::string_view rest = entry;
  const std::optional registers = ConsumeInteger<int32_t>(&rest);
  const std::optional spill_bytes = ConsumeInteger<int64_t>(&rest);
  const std::optional ptx_size = ConsumeInteger<uint64_t>(&rest);
  if (!registers || !spill_bytes || !ptx_size || *ptx_size > rest.size()) return std::nullopt;
  return CompiledKernel{std::string(rest.substr(0, *ptx_size)), std::string(rest.substr(*ptx_size)),
                        *registers, *spill_bytes};
}

void KernelCache::Store(absl::string_view key, const CompiledKernel& kernel) const {
  std::string entry;
  AppendInteger<int32_t>(kernel.registers, &entry);
  AppendInteger<int64_t>(kernel.spill_bytes, &entry);
  AppendInteger<uint64_t>(kernel.ptx.size(), &entry);
  absl::StrAppend(&entry, kernel.ptx, kernel.binary);
  StoreBytes(key, entry);
}

}  // namespace cinn_like
