#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// File access. Every failure is an InputError that names the path.
namespace gradcheck {

constexpr std::size_t max_text_file_bytes = std::size_t{256} << 20;

/// `-` is standard input.
std::string read_file(const std::string& path, std::size_t limit = max_text_file_bytes);

/// The file is whole, old or new, whatever happens. Devices and pipes are written directly.
void write_file_atomically(const std::string& path, std::string_view content);

/// Fails, naming `name`, unless files could be made in the folder. It leaves nothing behind.
void require_writable_folder(const std::string& folder, const std::string& name);

void write_to_descriptor(int descriptor, std::string_view content, const std::string& name);

}  // namespace gradcheck
