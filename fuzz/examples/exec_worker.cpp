// A worker for `--target exec:COMMAND` that uses nothing of gradcheck. It has one op, `cube(x)`.
//
//   c++ -std=c++20 exec_worker.cpp -o worker
//   echo '{"op": "cube", "inputs": {"x": [0.5, -2.0]}}' | gradcheck check - --target exec:./worker
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace {

using nlohmann::json;
constexpr int channel = 3;

bool receive(void* bytes, std::size_t count) {
  return count == 0 || recv(channel, bytes, count, MSG_WAITALL) == static_cast<ssize_t>(count);
}

bool reply(const json& header, const std::string& payload = "") {
  const std::string text = header.dump();
  const std::array<std::uint64_t, 2> lengths{text.size(), payload.size()};
  const std::string frame =
      std::string(reinterpret_cast<const char*>(lengths.data()), sizeof lengths) + text + payload;
  return write(channel, frame.data(), frame.size()) == static_cast<ssize_t>(frame.size());
}

template <class T>
std::vector<T> take(const json& tensor, const std::string& payload) {
  std::size_t count = 1;
  for (const std::size_t size : tensor["shape"]) count *= size;
  std::vector<T> values(count);
  if (count > 0)
    std::memcpy(values.data(), payload.data() + tensor["offset"].get<std::size_t>(), count * sizeof(T));
  return values;
}

json put(const std::vector<double>& values, const json& shape, std::string& payload) {
  json tensor{{"dtype", "float64"}, {"shape", shape}, {"offset", payload.size()}};
  payload.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
  return tensor;
}

struct Cube {
  json load(const json& request, const std::string& payload) {
    if (request["nodes"].size() != 1 || request["inputs"].size() != 1)
      return {{"unsupported", "cube takes one input, and no graph"}};
    shape = request["inputs"].front()["shape"];
    loaded = take<double>(request["inputs"].front(), payload);
    return {{"calls", {"cube(x)"}}};
  }

  json answer(const json& request, const json& query, const std::string& payload, std::string& out) const {
    std::vector<double> x = loaded;
    for (const json& edit : query["edits"]) {
      const std::vector<double> values = take<double>(edit["values"], payload);
      const std::vector<std::int64_t> places = edit["indices"].is_null()
                                                   ? std::vector<std::int64_t>()
                                                   : take<std::int64_t>(edit["indices"], payload);
      for (std::size_t k = 0; k < values.size(); ++k) x[places.empty() ? k : places[k]] = values[k];
    }
    const bool is_forward = request["order"] == 0;
    std::vector<double> result = is_forward ? x : take<double>(query["dys"][0], payload);
    for (std::size_t i = 0; i < x.size(); ++i) result[i] *= (is_forward ? 1 : 3) * x[i] * x[i];
    return {{is_forward ? "outputs" : "gradients", json::array({put(result, shape, out)})}};
  }

  json shape = json::array();
  std::vector<double> loaded;
};

void serve() {
  reply({{"protocol", 1},
         {"name", "cube"},
         {"version", "1"},
         {"dtypes", {"float64"}},
         {"ops", {{"cube", {{"user", true}}}}}});
  Cube cube;
  for (std::array<std::uint64_t, 2> lengths{}; receive(lengths.data(), sizeof lengths);) {
    std::string header(lengths[0], '\0');
    std::string payload(lengths[1], '\0');
    if (!receive(header.data(), header.size()) || !receive(payload.data(), payload.size())) return;
    const json request = json::parse(header);
    json result = json::object();
    std::string out;
    if (request["request"] == "load") result = cube.load(request, payload);
    if (request["request"] == "run") {
      for (const json& query : request["queries"])
        result["answers"].push_back(cube.answer(request, query, payload, out));
    }
    if (!reply(result, out)) return;
  }
}

}  // namespace

int main() try { serve(); } catch (const std::exception&) {
  return 1;
}
