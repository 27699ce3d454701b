// libFuzzer's entry points, for the reader that $CINN_LIKE_FUZZ_READER names. scripts/fuzz runs it.
#include <glog/logging.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <cstdlib>
#include <memory>

#include "tests/fuzz/message_mutator.h"
#include "tests/fuzz/readers.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace cinn_like {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

const FuzzedReader& Reader() {
  static const FuzzedReader* const kReader = [] {
    google::protobuf::SetLogHandler(nullptr);
    const char* name = std::getenv("CINN_LIKE_FUZZ_READER");
    return CHECK_NOTNULL(FindFuzzedReader(name != nullptr ? name : ""));
  }();
  return *kReader;
}

void MutateBytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

// In the encoding that it came in. Empty if `bytes` are not the reader's message.
std::string WithFieldChanged(const std::string& bytes, unsigned seed) {
  static auto* const kMutator = new MessageMutator(MutateBytes);
  const auto* type = google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
      std::string(Reader().message));
  const std::unique_ptr<Message> message(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
  const bool binary = message->ParseFromString(bytes);
  if (!binary && !TextFormat::ParseFromString(bytes, message.get())) return "";
  kMutator->Mutate(*message, seed);
  return binary ? message->SerializeAsString() : message->ShortDebugString();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Reader().read({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (!Reader().message.empty() && seed % 16 != 0) {
    const std::string changed = WithFieldChanged({data, data + size}, seed);
    if (!changed.empty() && changed.size() <= room)
      return changed.copy(reinterpret_cast<char*>(data), room);
  }
  return LLVMFuzzerMutate(data, size, room);
}

}  // namespace cinn_like
