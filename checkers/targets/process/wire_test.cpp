#include <gtest/gtest.h>

#include "checkers/targets/process/wire_format.h"

namespace gradcheck::wire {
namespace {

TEST(Wire, ATensorArrivesAsItLeftInEitherFormAndPlace) {
  std::string memory(std::size_t{1} << 16, '\0');
  for (const bool is_terse : {false, true}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{2, 3}, Shape{40, 50}, Shape{100, 100}}) {
      Payload payload{.shared = is_terse ? memory : std::span<char>(), .is_terse = is_terse};
      put_tensor(Tensor::filled({1}, 7), payload);
      const Tensor sent = Tensor::filled(shape, 0.1);
      EXPECT_TRUE(identical(take_tensor(put_tensor(sent, payload), payload), sent));
    }
  }
}

TEST(Wire, ADescriptionThatIsCutShortOrOutOfBoundsIsRefused) {
  const auto decode = [](const std::string& description) {
    return decode_answers(
        {R"({"answers": [{"outputs": [")" + description + R"("]}]})", {std::string(16, '\0')}});
  };
  EXPECT_EQ(decode("float64 1 2@0").at(0).outputs.at(0).shape(), (Shape{1, 2}));
  for (const char* description :
       {"", "float64", "float64 2", "float64 2@", "float64 2@8", "float64 2#0", "float64 -2@0",
        "float64 2@-8", "float64 2@0 ", "float64@0@0", "float65 2@0", "float64 4294967296 4294967296@0",
        "float64 99999999999999999999@0"}) {
    EXPECT_THROW(decode(description), Malformed) << description;
  }
}

}  // namespace
}  // namespace gradcheck::wire
