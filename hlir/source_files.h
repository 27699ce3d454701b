// Keeps a command from writing over a file that it has read. Which files those are comes out only
// as it reads, since a model names its own external data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

namespace cinn_like {

// While one exists, the readers of models and tensors note each file that this thread gives them,
// and WriteFileAtomically refuses to replace it. Without one, the static functions do nothing.
class SourceFiles {
 public:
  SourceFiles();
  SourceFiles(const SourceFiles&) = delete;
  SourceFiles& operator=(const SourceFiles&) = delete;
  ~SourceFiles();

  static void Note(const std::string& path);
  // If `path` leads to a noted file, by any name or link, the name that it was read under.
  static std::optional<std::string> Find(const std::string& path);

 private:
  SourceFiles* const outer_;
  // By device and inode.
  std::map<std::pair<uint64_t, uint64_t>, std::string> names_;
};

}  // namespace cinn_like
