#pragma once

#include <array>
#include <iterator>
#include <tuple>
#include <type_traits>

#include "gradcheck/detail/problem.hpp"

// Users' types as arrays of doubles, and back.
namespace gradcheck::inline cpp::detail {

/// A specialisation has:
///   Owned, and own(value)   a copy that depends on nothing else;
///   read(value, arrays)     appends its floats;
///   write(owned, from)      overwrites them in the same order, and moves `from` on;
///   resize(owned, shape)    if it can serve as a buffer.
template <class T>
struct Codec {
  static_assert(sizeof(T) == 0,
                "gradcheck takes numbers, containers, tuples and optionals of them, and with "
                "<gradcheck/eigen.hpp> Eigen's types; capture any other argument in the lambda");
};

template <class T>
using CodecOf = Codec<std::remove_cvref_t<T>>;
template <class T>
using Owned = typename CodecOf<T>::Owned;

using std::begin;
using std::end;

template <class T>
concept FromEigen = requires {
  typename T::Scalar;
  T::IsRowMajor;
};

template <class T>
concept Sequence = !FromEigen<T> && requires(T & items) {
  *begin(items);
  end(items);
};

template <Sequence T>
using ItemOf = std::remove_cvref_t<decltype(*begin(std::declval<const T&>()))>;

/// Integers, and sequences of them, are passed on as they are.
template <class T>
constexpr bool is_constant() {
  if constexpr (Sequence<T>) {
    return is_constant<ItemOf<T>>();
  } else if constexpr (FromEigen<T>) {
    return std::is_integral_v<typename T::Scalar>;
  } else {
    return std::is_integral_v<T> || std::is_enum_v<T>;
  }
}

inline std::size_t count_of(const Extent& shape) {
  std::size_t count = 1;
  for (const std::size_t size : shape) count *= size;
  return count;
}

template <class T>
requires std::is_arithmetic_v<T> || std::is_enum_v<T>
struct Codec<T> {
  using Owned = T;
  static T own(T value) { return value; }
  static void read(T value, Arrays& arrays) {
    if constexpr (!is_constant<T>())
      arrays.push_back({{static_cast<double>(value)}, {}, std::is_same_v<T, float>});
  }
  static void write(T& value, const double*& from) {
    if constexpr (!is_constant<T>()) value = static_cast<T>(*from++);
  }
  static void resize(T& /*value*/, const Extent& /*shape*/) {}
};

template <class T>
concept Resizable = requires(T items) {
  items.resize(1);
};

template <Sequence T>
struct Codec<T> {
  using Item = ItemOf<T>;
  static constexpr bool owns_items = Resizable<T> || (std::is_class_v<T> && std::is_aggregate_v<T>);
  static constexpr bool is_own = owns_items && std::is_same_v<Item, detail::Owned<Item>>;
  using Owned = std::conditional_t<is_own, T, std::vector<detail::Owned<Item>>>;

  static Owned own(const T& items) {
    if constexpr (is_own) {
      return items;
    } else {
      Owned copy;
      copy.reserve(std::size(items));
      for (const auto& item : items) copy.push_back(Codec<Item>::own(item));
      return copy;
    }
  }
  static void read(const T& items, Arrays& arrays) {
    if constexpr (std::is_floating_point_v<Item>) {
      Array& array = arrays.emplace_back();
      array.values.assign(begin(items), end(items));
      array.shape = {array.values.size()};
      array.is_float32 = std::is_same_v<Item, float>;
    } else {
      for (const auto& item : items) Codec<Item>::read(item, arrays);
    }
  }
  static void write(T& items, const double*& from) {
    if constexpr (!is_constant<T>()) {
      for (auto& item : items) Codec<Item>::write(item, from);
    }
  }
  static void resize(T& items, const Extent& shape) {
    constexpr bool is_flat = std::is_arithmetic_v<Item>;
    if constexpr (Resizable<T>) items.resize(is_flat || shape.empty() ? count_of(shape) : shape[0]);
    if constexpr (!is_flat) {
      for (auto& item : items) Codec<Item>::resize(item, Extent(shape.begin() + !shape.empty(), shape.end()));
    }
  }
};

template <class Whole, class... Members>
struct MembersCodec {
  using Owned = Whole;
  static Whole own(const auto& whole) {
    return std::apply([](const auto&... member) { return Whole(CodecOf<Members>::own(member)...); }, whole);
  }
  static void read(const auto& whole, Arrays& arrays) {
    std::apply([&](const auto&... member) { (CodecOf<Members>::read(member, arrays), ...); }, whole);
    for (Array& array : arrays) array.is_member = true;
  }
  static void write(Whole& whole, const double*& from) {
    std::apply([&](auto&... member) { (CodecOf<Members>::write(member, from), ...); }, whole);
  }
};

template <class... Members>
struct Codec<std::tuple<Members...>> : MembersCodec<std::tuple<Owned<Members>...>, Members...> {};

template <class First, class Second>
struct Codec<std::pair<First, Second>> : MembersCodec<std::pair<Owned<First>, Owned<Second>>, First, Second> {
};

template <class T>
Arrays arrays_of(const T& value) {
  Arrays arrays;
  Codec<T>::read(value, arrays);
  return arrays;
}

inline std::vector<double> flattened(const Arrays& arrays) {
  std::vector<double> values;
  for (const Array& array : arrays) values.insert(values.end(), array.values.begin(), array.values.end());
  return values;
}

}  // namespace gradcheck::inline cpp::detail
