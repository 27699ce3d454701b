#include "runtime/jit/toolkit.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

#include "absl/strings/str_split.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;

constexpr char kBuildRoot[] = CINN_LIKE_CUDA_ROOT;

// The folder of the executable or shared library that holds this code.
fs::path OwnFolder() {
  Dl_info info;
  link_map* object = nullptr;
  dladdr1(kBuildRoot, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool in_library = object != nullptr && object->l_name[0] != '\0';
  std::error_code ignored;
  return fs::canonical(in_library ? object->l_name : "/proc/self/exe", ignored).parent_path();
}

}  // namespace

std::vector<fs::path> ToolkitFolders() {
  std::vector<fs::path> roots = {kBuildRoot};
  if (const char* home = std::getenv("CUDA_HOME"); home != nullptr) roots.emplace_back(home);
  roots.emplace_back("/usr/local/cuda");
  std::vector<fs::path> folders;
  const absl::string_view listed = absl::NullSafeStringView(std::getenv("CINN_LIKE_CUDA_PATH"));
  for (absl::string_view folder : absl::StrSplit(listed, ':', absl::SkipEmpty()))
    folders.emplace_back(std::string(folder));
  // An unknown folder must not turn into the current one.
  if (const fs::path own = OwnFolder(); !own.empty())
    folders.insert(folders.end(), {own, own / "../lib"});
  for (const fs::path& root : roots) {
    if (root.is_absolute()) folders.insert(folders.end(), {root / "lib64", root / "lib"});
  }
  return folders;
}

}  // namespace cinn_like
