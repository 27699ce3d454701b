#include "runtime/sim/decoding/cubin.h"

#include <elf.h>

#include <cstdint>
#include <cstring>

namespace cinn_like::sim {
namespace {

// The section ".nv.info" is a list of these. One of format kSized is followed by `size` bytes.
struct Attribute {
  static constexpr uint8_t kSized = 4;
  static constexpr uint8_t kRegisterCount = 0x2f;

  uint8_t format;
  uint8_t kind;
  uint16_t size;
};

struct RegisterCount {
  uint32_t symbol;
  int32_t registers;
};

// Reads past the end give zeros and empty strings.
class ElfFile {
 public:
  explicit ElfFile(absl::string_view bytes) : bytes_(bytes), header_(At<Elf64_Ehdr>(0)) {}

  template <typename T>
  T At(uint64_t offset) const {
    T value{};
    if (offset < bytes_.size() && sizeof(T) <= bytes_.size() - offset) {
      std::memcpy(&value, bytes_.data() + offset, sizeof(T));
    }
    return value;
  }

  Elf64_Shdr SectionNamed(absl::string_view name) const {
    for (int i = 0; i < header_.e_shnum; ++i) {
      if (String(header_.e_shstrndx, Section(i).sh_name) == name) return Section(i);
    }
    return {};
  }

  absl::string_view SymbolName(const Elf64_Shdr& table, uint64_t index) const {
    return String(table.sh_link,
                  At<Elf64_Sym>(table.sh_offset + index * sizeof(Elf64_Sym)).st_name);
  }

 private:
  Elf64_Shdr Section(uint64_t index) const {
    return At<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr));
  }

  absl::string_view String(uint64_t section, uint64_t offset) const {
    const absl::string_view rest = absl::ClippedSubstr(bytes_, Section(section).sh_offset + offset);
    return rest.substr(0, rest.find('\0'));
  }

  absl::string_view bytes_;
  Elf64_Ehdr header_;
};

}  // namespace

int RegistersPerThread(absl::string_view cubin, absl::string_view kernel) {
  const ElfFile file(cubin);
  const Elf64_Shdr info = file.SectionNamed(".nv.info");
  const Elf64_Shdr symbols = file.SectionNamed(".symtab");
  for (uint64_t at = info.sh_offset; at < info.sh_offset + info.sh_size && at < cubin.size();) {
    const auto attribute = file.At<Attribute>(at);
    at += sizeof(Attribute);
    if (attribute.format != Attribute::kSized) continue;
    const auto count = file.At<RegisterCount>(at);
    if (attribute.kind == Attribute::kRegisterCount &&
        file.SymbolName(symbols, count.symbol) == kernel) {
      return count.registers;
    }
    at += attribute.size;
  }
  return 0;
}

}  // namespace cinn_like::sim
