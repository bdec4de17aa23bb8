add_subdirectory(Conversion)
add_subdirectory(Dialect/Moe/IR)
add_subdirectory(Dialect/Moe/Transforms)
