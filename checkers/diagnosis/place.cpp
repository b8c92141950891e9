#include "checkers/diagnosis/place.h"

#include "checkers/io/json_writer.h"

namespace gradcheck {

JsonOut json_of(const Place& place) {
  JsonOut json{
      {"file", place.file}, {"line", place.line}, {"function", place.function}, {"what", place.what}};
  if (!place.source.empty()) json["source"] = place.source;
  if (!place.stop.empty()) json["stop"] = place.stop;
  if (place.is_in_library) json["library"] = true;
  if (place.node) json["node"] = *place.node;
  return json;
}

Place read_place(const Json& json) {
  Place place{json.at("file").text("file"), static_cast<int>(json.at("line").integer("line")),
              json.at("function").text("function"), json.at("what").text("what")};
  if (const Json* source = json.given("source")) place.source = source->text("source");
  if (const Json* stop = json.given("stop")) place.stop = stop->text("stop");
  if (const Json* library = json.given("library")) place.is_in_library = library->flag("library");
  if (const Json* node = json.given("node")) place.node = static_cast<int>(node->integer("node"));
  return place;
}

}  // namespace gradcheck
