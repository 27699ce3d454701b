// Passes files to one reader as the fuzzer does, and prints a line for each: "ok", or the refusal.
//
//     replay_inputs READER FILE...
#include <iostream>

#include "absl/strings/escaping.h"
#include "runtime/system/files.h"
#include "tests/fuzz/readers.h"

int main(int argc, char** argv) {
  const cinn_like::FuzzedReader* reader = argc > 1 ? cinn_like::FindFuzzedReader(argv[1]) : nullptr;
  if (reader == nullptr) {
    std::cerr << "usage: replay_inputs READER FILE...\n";
    return 2;
  }
  for (int i = 2; i < argc; ++i) {
    const absl::Status status = reader->read(cinn_like::ReadFile(argv[i]).value());
    // Flushed, so that the lines show which file ended the process.
    std::cout << (status.ok() ? "ok" : absl::CHexEscape(status.message())) << '\n' << std::flush;
  }
}
