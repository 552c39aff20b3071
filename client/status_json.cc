// Protobuf's own JSON printer puts 64-bit numbers in quotes, which every script would have to undo.

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "client/client.h"

namespace kvdepot::client {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

nlohmann::ordered_json MessageToJson(const Message& message) {
  const auto& fields = *message.GetDescriptor();
  const auto& values = *message.GetReflection();
  auto json = nlohmann::ordered_json::object();
  for (int i = 0; i < fields.field_count(); ++i) {
    const FieldDescriptor* field = fields.field(i);
    nlohmann::ordered_json& value = json[field->name()];
    if (field->is_repeated()) {
      value = nlohmann::ordered_json::array();
      for (int k = 0; k < values.FieldSize(message, field); ++k) {
        value.push_back(MessageToJson(values.GetRepeatedMessage(message, field, k)));
      }
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      value = MessageToJson(values.GetMessage(message, field));
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      value = values.GetString(message, field);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_ENUM) {
      value = absl::AsciiStrToLower(values.GetEnum(message, field)->name());
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      value = values.GetBool(message, field);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_UINT32) {
      value = values.GetUInt32(message, field);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
      value = values.GetDouble(message, field);
    } else {
      value = values.GetUInt64(message, field);
    }
  }
  return json;
}

std::string Dump(const nlohmann::ordered_json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace

std::string ToJson(const v1::StatusResponse& status) { return Dump(MessageToJson(status)); }

std::string ToJson(const v1::SequenceResponse& listing) {
  auto rows = nlohmann::ordered_json::array();
  for (const v1::SequenceStatus& row : listing.sequences()) rows.push_back(MessageToJson(row));
  return Dump(rows);
}

}  // namespace kvdepot::client
