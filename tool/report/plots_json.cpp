#include "tool/report/plots_json.h"

namespace gradcheck {
namespace {

JsonOut grid_json(const Plots::Grid& grid) {
  JsonOut json{{"size", {grid.rows, grid.columns}}, {"tile", {grid.tile_rows, grid.tile_columns}}};
  if (grid.is_projected) json["projected"] = true;
  JsonOut& cells = json["cells"] = JsonOut::array();
  for (const Plots::Cell& cell : grid.cells)
    cells.push_back({cell.at, json_number(cell.got), json_number(cell.expected), json_number(cell.bound)});
  return json;
}

const Json::Array& array_of_length(const Json& json, std::size_t length, std::string_view key) {
  if (json.array(key).size() != length) json.fail(key, fmt::format("expected {} numbers", length));
  return json.array(key);
}

Plots::Grid read_grid(const Json& json) {
  const Json::Array& size = array_of_length(json.at("size"), 2, "size");
  const Json::Array& tile = array_of_length(json.at("tile"), 2, "tile");
  Plots::Grid grid{size[0].integer("size"), size[1].integer("size"), tile[0].integer("tile"),
                   tile[1].integer("tile"), json.find("projected") != nullptr};
  if (std::min({grid.rows, grid.columns, grid.tile_rows, grid.tile_columns}) < 1)
    json.fail("plots", "a grid and its tiles have at least one row and one column");
  for (const Json& item : json.at("cells").array("cells")) {
    const Json::Array& cell = array_of_length(item, 4, "cells");
    grid.cells.push_back({cell[0].integer("cells"), cell[1].number("cells"), cell[2].number("cells"),
                          cell[3].number("cells")});
  }
  return grid;
}

}  // namespace

JsonOut plots_json(const Plots& plots) {
  JsonOut json{{"inputs", JsonOut::array()}};
  for (const Plots::Input& input : plots.inputs) {
    JsonOut item{{"name", input.name},
                 {"shape", input.shape},
                 {"error", json_number(input.error)},
                 {"bound", json_number(input.bound)}};
    if (!input.last_name.empty()) item["last_name"] = input.last_name;
    json["inputs"].push_back(std::move(item));
  }
  json["map"] = grid_json(plots.map);
  if (plots.jacobian) json["jacobian"] = grid_json(*plots.jacobian);
  return json;
}

std::shared_ptr<const Plots> read_plots(const Json& json) {
  Plots plots;
  plots.map = read_grid(json.at("map"));
  if (const Json* jacobian = json.find("jacobian")) plots.jacobian = read_grid(*jacobian);
  for (const Json& item : json.at("inputs").array("inputs")) {
    Plots::Input& input = plots.inputs.emplace_back(Plots::Input{.name = item.at("name").text("name"),
                                                                 .error = item.at("error").number("error"),
                                                                 .bound = item.at("bound").number("bound")});
    if (const Json* last = item.find("last_name")) input.last_name = last->text("last_name");
    for (const Json& length : item.at("shape").array("shape")) input.shape.push_back(length.integer("shape"));
  }
  return std::make_shared<const Plots>(std::move(plots));
}

}  // namespace gradcheck
