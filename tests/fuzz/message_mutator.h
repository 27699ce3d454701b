// Changes a Protobuf message a field at a time, so that a fuzzer's inputs get past the parser.
#pragma once

#include <google/protobuf/message.h>

#include <map>
#include <random>
#include <string>
#include <vector>

namespace cinn_like {

class MessageMutator {
 public:
  using MutateBytes = void (*)(std::string& bytes);

  explicit MessageMutator(MutateBytes mutate_bytes) : mutate_bytes_(mutate_bytes) {}

  // Drops, adds, moves or changes one value, at any depth.
  void Mutate(google::protobuf::Message& root, unsigned seed);

 private:
  using Field = google::protobuf::FieldDescriptor;

  // One value of a message. `index` is -1 unless the field is repeated.
  struct Place {
    google::protobuf::Message* message;
    const Field* field;
    int index;
  };

  static void Collect(google::protobuf::Message& message, std::vector<Place>& places);
  // In the text format.
  static std::string Print(const Place& place);
  static void Append(const Place& place, const std::string& value);
  static void Remove(const Place& place);
  static void Replace(const Place& place, const std::string& value);

  std::string Changed(const Place& place, const std::vector<Place>& all);
  std::string ChangedString(const Place& place, const std::vector<Place>& all);
  std::string Borrowed(const Field* field);
  int64_t Integer();

  size_t Below(size_t count) { return random_() % count; }
  template <typename List>
  auto AnyOf(const List& list) {
    return list[Below(std::size(list))];
  }

  MutateBytes mutate_bytes_;
  std::mt19937_64 random_;
  // Some values that each field has had in earlier inputs.
  std::map<const Field*, std::vector<std::string>> seen_;
};

}  // namespace cinn_like
