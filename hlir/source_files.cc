#include "hlir/source_files.h"

#include <sys/stat.h>

namespace cinn_like {
namespace {

thread_local SourceFiles* current_sources = nullptr;

// Nothing for a pipe or a device, which a write does not replace.
std::optional<std::pair<uint64_t, uint64_t>> DeviceAndInode(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  return std::pair(info.st_dev, info.st_ino);
}

}  // namespace

SourceFiles::SourceFiles() : outer_(std::exchange(current_sources, this)) {}

SourceFiles::~SourceFiles() { current_sources = outer_; }

void SourceFiles::Note(const std::string& path) {
  if (current_sources == nullptr) return;
  if (const auto file = DeviceAndInode(path)) current_sources->names_.try_emplace(*file, path);
}

std::optional<std::string> SourceFiles::Find(const std::string& path) {
  if (current_sources == nullptr) return std::nullopt;
  const auto file = DeviceAndInode(path);
  if (!file || !current_sources->names_.contains(*file)) return std::nullopt;
  return current_sources->names_.at(*file);
}

}  // namespace cinn_like
