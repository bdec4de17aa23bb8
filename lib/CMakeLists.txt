add_subdirectory(Dialect/Moe/IR)
add_subdirectory(Dialect/Moe/Utils)
add_subdirectory(Pipelines)
