#pragma once

#include <Eigen/Core>

#include "gradcheck/gradcheck.hpp"

// Eigen's matrices, arrays, expressions, quaternions and sparse matrices as inputs and results. The last two
// are known by their members, so that their headers cost nothing where they are not used.
namespace gradcheck::inline cpp::detail {

template <class T>
concept EigenDense =
    FromEigen<T> && std::is_same_v<typename T::StorageKind, Eigen::Dense> && !requires(T value) {
  value.toRotationMatrix();
};

template <class T>
concept EigenSparse = FromEigen<T> && requires(T value) {
  value.toDense();
  value.pruned();
};

template <class T>
concept EigenQuaternion = requires(T value) {
  value.coeffs();
  value.w();
  value.conjugate();
};

template <class T>
concept EigenDiagonal = std::is_base_of_v<Eigen::DiagonalBase<T>, T>;

template <class T>
Array array_like(const T& matrix) {
  static_assert(std::is_arithmetic_v<typename T::Scalar>, "gradcheck takes Eigen types of real numbers");
  return {.shape = {static_cast<std::size_t>(matrix.rows()), static_cast<std::size_t>(matrix.cols())},
          .is_float32 = std::is_same_v<typename T::Scalar, float>};
}

template <EigenDense T>
struct Codec<T> {
  using Owned = typename T::PlainObject;

  static Owned own(const T& matrix) { return matrix; }
  /// For a parameter that is an Eigen::Map.
  static T view(Owned& matrix) requires(!std::is_convertible_v<Owned&, T>) {
    return T(matrix.data(), matrix.rows(), matrix.cols());
  }
  static void read(const T& matrix, Arrays& arrays) {
    if constexpr (!is_constant<T>()) {
      const Owned& plain = matrix;
      Array& array = arrays.emplace_back(array_like(plain));
      array.values.assign(plain.data(), plain.data() + plain.size());
      array.is_column_major = !Owned::IsRowMajor;
      if (T::IsVectorAtCompileTime) array.shape = {array.values.size()};
    }
  }
  static void write(T& matrix, const double*& from) {
    if constexpr (!is_constant<T>()) {
      for (Eigen::Index k = 0; k < matrix.size(); ++k)
        matrix.data()[k] = static_cast<typename T::Scalar>(*from++);
    }
  }
  static void resize(T& matrix, const Extent& shape) {
    const auto count = static_cast<Eigen::Index>(count_of(shape));
    const auto wanted = static_cast<Eigen::Index>(shape.size() == 2 ? shape[0] : count_of(shape));
    const auto rest = [&](Eigen::Index side) { return side == 0 ? 0 : count / side; };
    constexpr Eigen::Index rows = T::RowsAtCompileTime;
    constexpr Eigen::Index columns = T::ColsAtCompileTime;
    if constexpr (rows != Eigen::Dynamic) {
      matrix.setZero(rows, columns != Eigen::Dynamic ? columns : rest(rows));
    } else if constexpr (columns != Eigen::Dynamic) {
      matrix.setZero(rest(columns), columns);
    } else {
      matrix.setZero(wanted, rest(wanted));
    }
  }
};

/// As an input, its stored values are differentiated, and its pattern stays.
template <EigenSparse T>
struct Codec<T> {
  using Owned = typename T::PlainObject;
  using Dense = Eigen::Matrix<typename T::Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  static Owned own(const T& matrix) { return matrix; }
  static Dense dense(const T& matrix) { return matrix.toDense(); }
  static void read(const T& matrix, Arrays& arrays) {
    const Owned& plain = matrix;
    Array& array = arrays.emplace_back(array_like(plain));
    array.is_sparse = true;
    for (Eigen::Index outer = 0; outer < plain.outerSize(); ++outer) {
      for (typename Owned::InnerIterator entry(plain, outer); entry; ++entry) {
        array.values.push_back(entry.value());
        array.places.push_back(static_cast<std::size_t>(entry.row() * plain.cols() + entry.col()));
      }
    }
  }
  static void write(T& matrix, const double*& from) {
    for (Eigen::Index outer = 0; outer < matrix.outerSize(); ++outer) {
      for (typename T::InnerIterator entry(matrix, outer); entry; ++entry)
        entry.valueRef() = static_cast<typename T::Scalar>(*from++);
    }
  }
  static void resize(T& matrix, const Extent& shape) {
    matrix.resize(static_cast<Eigen::Index>(shape.empty() ? 1 : shape[0]),
                  static_cast<Eigen::Index>(shape.size() == 2 ? shape[1] : 1));
  }
};

/// Its four coefficients, in Eigen's order: x, y, z, w.
template <EigenQuaternion T>
struct Codec<T> {
  using Owned = Eigen::Quaternion<typename T::Scalar>;

  static Owned own(const T& rotation) { return Owned(rotation); }
  static void read(const T& rotation, Arrays& arrays) {
    CodecOf<decltype(rotation.coeffs())>::read(rotation.coeffs(), arrays);
  }
  static void write(T& rotation, const double*& from) {
    CodecOf<decltype(rotation.coeffs())>::write(rotation.coeffs(), from);
  }
  static void resize(T& /*rotation*/, const Extent& /*shape*/) {}
};

/// A result such as `v.asDiagonal()`.
template <EigenDiagonal T>
struct Codec<T> {
  using Owned = typename T::DenseMatrixType;

  static Owned own(const T& diagonal) { return diagonal.toDenseMatrix(); }
  static void read(const T& diagonal, Arrays& arrays) { Codec<Owned>::read(own(diagonal), arrays); }
};

}  // namespace gradcheck::inline cpp::detail
