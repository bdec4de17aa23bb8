add_subdirectory(Dialect/Moe/IR)
