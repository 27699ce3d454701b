#include "tests/fuzz/message_mutator.h"

#include <google/protobuf/text_format.h>

#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace cinn_like {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

constexpr size_t kMostSeen = 512;
constexpr const char* kReals[] = {"0",     "-0.0", "1",     "-1",  "0.5",  "0.001",
                                  "1e-40", "3",    "1e+30", "inf", "-inf", "nan"};

}  // namespace

void MessageMutator::Collect(Message& message, std::vector<Place>& places) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const Field*> fields;
  reflection.ListFields(message, &fields);
  for (const Field* field : fields) {
    const int end = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
    for (int i = field->is_repeated() ? 0 : -1; i < end; ++i) {
      places.push_back({&message, field, i});
      if (field->message_type() == nullptr) continue;
      Collect(i < 0 ? *reflection.MutableMessage(&message, field)
                    : *reflection.MutableRepeatedMessage(&message, field, i),
              places);
    }
  }
}

std::string MessageMutator::Print(const Place& place) {
  std::string text;
  TextFormat::PrintFieldValueToString(*place.message, place.field, place.index, &text);
  return place.field->message_type() != nullptr ? absl::StrCat("{", text, "}") : text;
}

// A value that the field cannot hold changes nothing.
void MessageMutator::Append(const Place& place, const std::string& value) {
  TextFormat::ParseFieldValueFromString(value, place.field, place.message);
}

void MessageMutator::Remove(const Place& place) {
  const auto [message, field, index] = place;
  const google::protobuf::Reflection& reflection = *message->GetReflection();
  if (index < 0) return reflection.ClearField(message, field);
  for (int i = index + 1; i < reflection.FieldSize(*message, field); ++i) {
    reflection.SwapElements(message, field, i - 1, i);
  }
  reflection.RemoveLast(message, field);
}

void MessageMutator::Replace(const Place& place, const std::string& value) {
  const auto [message, field, index] = place;
  const google::protobuf::Reflection& reflection = *message->GetReflection();
  if (index < 0) reflection.ClearField(message, field);
  Append(place, value);
  if (index < 0) return;
  reflection.SwapElements(message, field, index, reflection.FieldSize(*message, field) - 1);
  reflection.RemoveLast(message, field);
}

// Small, or next to a power of two.
int64_t MessageMutator::Integer() {
  if (Below(2) == 0) return static_cast<int64_t>(Below(14)) - 4;
  constexpr int kBits[] = {5, 10, 16, 20, 31, 32, 39, 40, 62, 63};
  const uint64_t magnitude = (uint64_t{1} << AnyOf(kBits)) + Below(3) - 1;
  return static_cast<int64_t>(Below(4) == 0 ? -magnitude : magnitude);
}

std::string MessageMutator::Borrowed(const Field* field) {
  const std::vector<std::string>& values = seen_[field];
  if (!values.empty()) return AnyOf(values);
  if (field->message_type() != nullptr) return "{}";
  return field->cpp_type() == Field::CPPTYPE_STRING ? "''" : absl::StrCat(Integer());
}

std::string MessageMutator::ChangedString(const Place& place, const std::vector<Place>& all) {
  // Another string of the file, since that is how its parts name each other.
  if (const Place other = AnyOf(all); other.field->type() == Field::TYPE_STRING)
    return Print(other);
  const std::string quoted = Print(place);
  std::string bytes;
  absl::CUnescape(quoted.substr(1, quoted.size() - 2), &bytes);
  const int64_t number = Integer();
  const size_t digit = bytes.find_first_of("0123456789", Below(bytes.size() + 1));
  if (Below(2) == 0) {
    mutate_bytes_(bytes);
  } else if (place.field->type() == Field::TYPE_BYTES && bytes.size() >= sizeof(number)) {
    std::memcpy(&bytes[Below(bytes.size() / sizeof(number)) * sizeof(number)], &number,
                sizeof(number));
  } else if (digit != bytes.npos) {
    bytes.replace(digit, 1, absl::StrCat(number));
  }
  return absl::StrCat("'", absl::CEscape(bytes), "'");
}

std::string MessageMutator::Changed(const Place& place, const std::vector<Place>& all) {
  switch (place.field->cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      return Borrowed(place.field);
    case Field::CPPTYPE_STRING:
      return ChangedString(place, all);
    case Field::CPPTYPE_FLOAT:
    case Field::CPPTYPE_DOUBLE:
      return AnyOf(kReals);
    case Field::CPPTYPE_BOOL:
      return absl::StrCat(Below(2));
    default:
      return absl::StrCat(Integer());
  }
}

void MessageMutator::Mutate(Message& root, unsigned seed) {
  random_.seed(seed);
  std::vector<Place> all;
  Collect(root, all);
  if (all.empty()) return;
  const Place sample = AnyOf(all);
  std::vector<std::string>& seen = seen_[sample.field];
  (seen.size() < kMostSeen ? seen.emplace_back() : seen[Below(kMostSeen)]) = Print(sample);

  Place place = AnyOf(all);
  const size_t choice = Below(10);
  if (choice == 0) {
    Remove(place);
  } else if (choice == 1) {
    Append(place, Below(2) == 0 ? Print(place) : Borrowed(place.field));
  } else if (choice == 2) {
    const google::protobuf::Descriptor& type = *place.message->GetDescriptor();
    place.field = type.field(static_cast<int>(Below(type.field_count())));
    Append(place, Borrowed(place.field));
  } else {
    Replace(place, choice < 5 ? Borrowed(place.field) : Changed(place, all));
  }
}

}  // namespace cinn_like
